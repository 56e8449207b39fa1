"""What runs beside the scheduler during a fit: merging histograms, picking splits and making trees."""
