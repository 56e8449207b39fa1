"""One loss for several targets, made of any loss of one output."""

import numpy as np

from dboost.kernels.intrinsics import call_kernel
from dboost.kernels.jit import Array, kernel


@kernel
def each_target(
    labels: Array, scores: Array, losses: Array, gradients: Array, hessians: Array, settings: Array
) -> None:
    """Run a kernel of `dboost.kernels.losses` on each target, scale its results, and add up the losses.

    `settings` has that kernel's address, then for each target the factors on its loss, gradient and hessian, and
    last that kernel's own settings.
    """
    targets, rows = scores.shape
    address, own_settings = np.int64(settings[0]), settings[1 + 3 * targets :]
    own_losses = np.empty(rows)
    losses[:] = 0.0
    for target in range(targets):
        own_labels = np.ascontiguousarray(labels[target * rows : (target + 1) * rows])
        own_scores = np.ascontiguousarray(scores[target : target + 1])
        own_gradients, own_hessians = gradients[target : target + 1], hessians[target : target + 1]
        call_kernel(address, (own_labels, own_scores, own_losses, own_gradients, own_hessians, own_settings))
        on_loss, on_gradient, on_hessian = settings[1 + 3 * target : 4 + 3 * target]
        for i in range(rows):
            losses[i] += own_losses[i] * on_loss
            own_gradients[0, i] *= on_gradient
            own_hessians[0, i] *= on_hessian
