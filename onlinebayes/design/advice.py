"""What to write in place of the spellings of R and patsy that formulas here do not take."""

_CURVE = "write s(x), whose smoothness is learned; s(x, k=8) limits its coefficients"
_SURFACE = "write te(x, z), which holds both main effects and their interaction"
_CODING = (
    "factors have treatment coding, as in C(g, ref='b'); the fit is the same in any coding, and "
    "model.contrast(...) gives other comparisons"
)
_ITS_OWN_COLUMN = "a row is read on its own, so compute this as a column first"

_BY_FUNCTION = {
    ("bs", "ns", "cr", "cs", "rcs", "pspline", "lo", "qss", "pb"): _CURVE,
    ("cc", "fourier", "harmonic"): "for a curve that repeats, write s(x, period=24)",
    ("ti", "t2", "tensor"): _SURFACE,
    ("gp", "hsgp"): "write s(x) for a curve, or s(x, y) for a surface",
    ("cut", "pd.cut", "qcut", "pd.qcut", "np.digitize", "findInterval"): (
        "write s(x) for a curve, or I(x > 10) + I(x > 20) for steps at those values"
    ),
    ("Sum", "Helmert", "Diff", "Poly", "contr.sum", "contr.helmert", "contr.poly", "ordered"): (
        _CODING
    ),
    ("interaction",): "write a:b, or C(a):C(b) if they hold numbers",
    ("ar1", "ou", "rw", "ar"): "write drift(half_life=...), or drift() for a random walk",
    ("us",): "write (1 + x | g) with no function around it",
    ("diag",): "write (1 + x || g)",
    ("re", "Error", "frailty"): "write (1 | g)",
    ("strata",): "write C(g)",
    ("cbind", "mvbind"): "for several responses, give SUR a formula for each",
    ("weights",): "name the column in the model's weights= or sampling_weights=",
    ("cluster",): "write (1 | g), or name the column in QuantileRegression's cluster=",
    ("mean", "np.mean", "sd", "np.std"): "write center(x) or scale(x), which follow all the rows",
    ("lag", "lead", "diff", "shift", "cumsum", "rank", "median", "max", "min"): _ITS_OWN_COLUMN,
    ("as.numeric", "as.integer", "float", "int"): "a number or a comparison needs no conversion",
    ("scale", "center", "standardize", "poly"): (
        "it may be a term, or part of an interaction with numbers and factors. Elsewhere write the "
        "plain variable, since the fit does not depend on its units"
    ),
}
FOR_FUNCTION = {name: advice for names, advice in _BY_FUNCTION.items() for name in names}

FOR_OPTION = {
    "bs": "write period=24 for 'cc', (1 | g) for 're', and nothing for the other bases",
    "df": "write k= for the number of coefficients; how many are used is learned",
    "sp": "to hold the smoothness, give its sd a narrow law in prior=",
    "fx": "for an unpenalised curve, write poly(x, 3)",
    "knots": "range=(low, high) gives even, fixed knots",
    "contrasts": _CODING,
}

FOR_CHARACTER = {
    "{": "For arithmetic, write I(...)",
    "$": "Name a column alone, without its table",
    "%": "Of R's %operators% only %in% is read. Write x % 7 for x %% 7, and x // 7 for x %/% 7",
}
