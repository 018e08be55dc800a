"""Path-dependent TreeSHAP by quadrature.

On the path to a leaf, let z_j be the share of the cover that passes feature j's splits, and let
s_j be 1 if the row passes them all, else 0. With f_j(t) = z_j (1 - t) + s_j t,

    phi_i = sum over leaves of value * (s_i - z_i) * integral over [0, 1] of prod_{j != i} f_j(t)

The integrand is a polynomial of degree below d, the number of distinct features on the path, so
Gauss-Legendre quadrature with ceil(d / 2) points is exact.

Leaves with a common ancestor share part of that product, so it is built split by split. Take a
split, with z and s for its own feature over the splits above it (both 1 if there are none), and a
branch that takes the share r of the split's cover. Define:

    pull   = s * ((1 if the row takes the branch, else 0) - r)
    blend  = t / (z (1 - t) + t)
    factor = r + blend * pull           the feature's f below the branch, over its f above

A pass down the tree multiplies the factors into each split's `reach`. A pass up gives each split
its `mean`, the sum over both branches of factor * the child's mean, where a leaf's is its value.
The split then credits its feature with the integral of

    reach * d(blend)/dt * (sum over both branches of pull * the child's mean)

Over the splits of a repeated feature these credits telescope to the first formula. Nothing
branches on the row, and the only divisor is at least t, so an empty leaf needs no special case.

`layout` turns forests into tables, `kernels` runs the passes, and `lanes` supplies SIMD vectors.
"""

from triad_server.method.treeshap.explainer import TreeShap

__all__ = ["TreeShap"]
