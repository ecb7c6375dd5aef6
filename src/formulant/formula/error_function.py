"""A rational approximation of `erf`, for the kernels and for languages that lack the function.

erf(x) = tanh(x * P(x^2) / Q(x^2)) for |x| <= `SATURATION`, to a relative error below 1e-15. The
coefficients, by increasing degree, are a weighted least-squares fit at 120 Chebyshev points.
"""

SATURATION = 6.0  # beyond it, erf rounds to 1
NUMERATOR = (
    *(1.1283791670955126, 0.48752894246995926, 0.13735883575039254),
    *(0.024008029427486345, 0.003023164517347793, 0.00025694356482571017),
    *(1.4572030271389035e-05, 4.3303652055207743e-07, 2.675826496419093e-09),
)
DENOMINATOR = (
    *(1.0, 0.34098142750932015, 0.0908599559420934),
    *(0.01358724993086893, 0.0015796796040414096, 0.00011128208418276529),
    *(5.414378350512857e-06, 8.787806839430216e-08, 1.416079490160643e-10),
)
