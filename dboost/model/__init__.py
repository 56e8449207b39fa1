"""What a fitted ensemble is: feature encodings, trees and prediction."""
