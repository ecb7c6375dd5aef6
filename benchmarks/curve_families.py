"""Families of curves at awkward scales, for benchmarks/curves.py.

Each is (formula, grid of x, range of each parameter). A grid is (first, last, row count), and is
geometric with a fourth element "log". `HELD_OUT` is not for tuning the optimiser.
"""

# ruff: noqa: E501
FAMILIES = {
    "gaussian": ("a*exp(-(x-m)^2/(2*s^2)) + c", (400, 700, 120), "a=2e-3:9e-3 m=430:670 s=4:30 c=0:1e-3"),
    "two peaks": ("a*exp(-((x-m)/s)^2) + b*exp(-((x-n)/t)^2)", (400, 700, 150), "a=0.5:1 m=450:540 s=8:30 b=0.1:0.6 n=570:660 t=8:30"),
    "three peaks": ("a*gauss((x-m)/s) + b*gauss((x-n)/t) + c*gauss((x-o)/u) + d", (1000, 1800, 240), "a=2e4:9e4 m=1100:1250 s=10:50 b=1e4:9e4 n=1330:1450 t=10:60 c=1e4:5e4 o=1520:1700 u=10:50 d=0:5e3"),
    "lorentzian dip": ("c - a/(1 + ((x-m)/w)^2)", (2802, 2922, 120), "c=0.9:1.1 a=0.02:0.3 m=2820:2900 w=1:8"),
    "two lorentzians": ("a*w^2/((x-m)^2 + w^2) + b*v^2/((x-n)^2 + v^2)", (9.1e9, 9.2e9, 200), "a=1:3 w=1e6:5e6 m=9.11e9:9.14e9 b=0.5:2 v=1e6:5e6 n=9.15e9:9.19e9"),
    "log-normal peak": ("a/x*exp(-(log(x) - m)^2/(2*s^2))", (1e-8, 1e-5, 60, "log"), "a=1e-4:1e-3 m=-16:-13 s=0.2:0.8"),
    "decay": ("a*exp(-x/t) + c", (0, 5e-8, 50), "a=1e3:1e5 t=2e-9:2e-8 c=10:500"),
    "two decays": ("a*exp(-k*x) + b*exp(-l*x)", (0, 2000, 100), "a=500:900 k=0.01:0.05 b=100:400 l=5e-4:2e-3"),
    "three decays": ("a*exp(-x/r) + b*exp(-x/s) + c*exp(-x/t)", (1e-4, 10, 120, "log"), "a=1:3 r=1e-3:3e-3 b=1:3 s=0.03:0.1 c=1:3 t=1:3"),
    "stretched decay": ("a*exp(-(x/t)^b)", (1, 1e5, 50, "log"), "a=1e8:1e9 t=100:5000 b=0.3:0.9"),
    "arrhenius": ("a*exp(-e/(8.314*x))", (290, 390, 40), "a=1e10:1e13 e=5e4:1.1e5"),
    "vogel": ("exp(a + b/(x - t))", (250, 400, 40), "a=-6:-2 b=500:900 t=120:170"),
    "growth by year": ("a*exp(k*x)", (1950, 2020, 71), "a=1e-30:1e-28 k=0.02:0.08"),
    "logistic by year": ("c/(1 + exp(-k*(x - m)))", (1900, 2020, 60), "c=1e6:1e9 k=0.05:0.4 m=1930:2000"),
    "gompertz": ("a*exp(-b*exp(-k*x))", (0, 400, 40), "a=2e3:6e3 b=3:9 k=0.01:0.04"),
    "richards": ("a/(1 + exp(b - k*x))^(1/v)", (0, 150, 50), "a=200:900 b=3:8 k=0.06:0.15 v=0.5:2"),
    "hill": ("b + (t - b)/(1 + (m/x)^h)", (1e-10, 1e-4, 36, "log"), "b=50:300 t=2e3:9e3 m=1e-8:1e-6 h=0.6:3"),
    "five-parameter logistic": ("d + (a - d)/(1 + (x/c)^b)^g", (0.1, 1e4, 48, "log"), "d=2:4 a=0.02:0.2 c=10:200 b=0.8:2 g=0.4:2"),
    "michaelis-menten": ("v*x/(k + x)", (1e-6, 1e-3, 16, "log"), "v=1e-8:1e-7 k=1e-5:2e-4"),
    "substrate inhibition": ("v*x/(k + x + x^2/i)", (0.5, 5e3, 30, "log"), "v=50:500 k=5:50 i=200:1500"),
    "oral dose": ("320*a/(v*(a - e))*(exp(-e*x) - exp(-a*x))", (0.25, 48, 16, "log"), "a=0.8:3 v=20:60 e=0.04:0.15"),
    "sine": ("a*sin(w*x + p) + c", (0, 1000, 300), "a=1:3 w=0.05:0.8 p=-3:3 c=-50:50"),
    "damped wave": ("a*exp(-x/t)*cos(2*pi*f*x + p)", (0, 2e-3, 250), "a=1e-3:1e-2 t=3e-4:2e-3 f=2e3:2e4 p=-3:3"),
    "two waves": ("a*sin(w*x + p) + b*sin(v*x + q)", (0, 60, 300), "a=2:4 w=0.5:3 p=-3:3 b=0.4:2 v=3.3:9 q=-3:3"),
    "cycle by year": ("c + b*x + a*sin(2*pi*(x - m)/t)", (1900, 2020, 240), "c=-900:-500 b=0.3:0.6 a=5:20 m=1900:1910 t=4:30"),
    "power law": ("a*x^b + c", (1e3, 1e7, 40, "log"), "a=1e3:1e4 b=-0.7:-0.2 c=1:5"),
    "critical exponent": ("a*(t - x)^b", (900, 1030, 50), "a=0.1:1 t=1032:1060 b=0.25:0.5"),
    "planck": ("a/(x^5*(exp(b/x) - 1))", (2e-7, 3e-6, 70), "a=1e-16:4e-16 b=2e-6:5e-6"),
    "segmented line": ("a + b*x + c*max(x - m, 0)", (1980, 2020, 80), "a=-100:100 b=0.1:0.3 c=0.4:1 m=1988:2012"),
    "rational": ("(a + b*x)/(1 + c*x + d*x^2)", (0, 900, 60), "a=1:5 b=0.1:0.5 c=1e-3:1e-2 d=1e-5:1e-4"),
}  # fmt: skip

HELD_OUT = {
    "pseudo-voigt": ("a*(f/(1 + ((x-m)/w)^2) + (1 - f)*exp(-0.693*((x-m)/w)^2)) + c", (27, 30, 150), "a=2e3:2e4 f=0.2:0.8 m=27.6:29.4 w=0.04:0.2 c=50:400"),
    "peak on a decay": ("a*exp(-k*x) + b*exp(-(x-m)^2/s^2)", (0, 4096, 256), "a=500:2000 k=5e-4:2e-3 b=80:400 m=800:3500 s=30:120"),
    "biphasic response": ("a/(1 + 10^((m - x)*h)) + b/(1 + 10^((n - x)*g))", (-11, -3, 60), "a=30:60 m=-9.5:-8.5 h=0.8:2 b=30:60 n=-6:-4.5 g=0.8:2"),
    "weibull": ("a*(1 - exp(-(x/s)^k))", (1e3, 2e5, 40), "a=80:100 s=3e4:1e5 k=0.8:5"),
    "diode": ("i*(exp(x/v) - 1)", (0.4, 0.75, 30), "i=1e-14:1e-11 v=0.026:0.05"),
    "resonance": ("a/sqrt((w^2 - x^2)^2 + (g*x)^2)", (1e4, 9e4, 120), "a=1e8:1e9 w=2.5e4:7e4 g=1e3:8e3"),
    "chirp": ("a*sin(w*x + b*x^2)", (0, 10, 300), "a=1:5 w=2:6 b=0.05:0.3"),
    "melting curve": ("(a + b*x + (c + d*x)*exp((x - m)/w))/(1 + exp((x - m)/w))", (280, 370, 90), "a=-30:-20 b=0.01:0.02 c=-8:-4 d=0:0.005 m=310:345 w=1.5:5"),
    "gamma variate": ("a*x^b*exp(-x/t)", (1, 600, 60), "a=1e-5:1e-3 b=1.5:4 t=20:70"),
    "von bertalanffy by year": ("l*(1 - exp(-k*(x - t)))", (2001, 2020, 40), "l=400:1200 k=0.1:0.5 t=1998:2000.5"),
}  # fmt: skip
