"""Prints kernels/src/math/coefficients.rs. Needs mpmath; format the output with rustfmt.

Each polynomial is a weighted least-squares fit at Chebyshev nodes, which is close to minimax.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

mp.mp.dps = 80
NODES = 200


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    function: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    interval: tuple[float, float]
    terms: int

    def coefficients(self) -> list[float]:
        low, high = self.interval
        angles = (mp.pi * (k + 0.5) / NODES for k in range(NODES))
        nodes = [(low + high) / 2 + (high - low) / 2 * mp.cos(angle) for angle in angles]
        powers = mp.matrix([[self.weight(x) * x**p for p in range(self.terms)] for x in nodes])
        targets = mp.matrix([self.weight(x) * self.function(x) for x in nodes])
        return [float(c) for c in mp.qr_solve(powers, targets)[0]]


def fits(terms: tuple[int, ...], erf_end: float) -> list[Fit]:
    return [
        Fit(
            "EXP",
            "(exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2",
            lambda r: (mp.expm1(r) - r) / r**2,
            abs,
            (-0.347, 0.347),
            terms[0],
        ),
        Fit(
            "LOG",
            "(2 atanh(s) / s - 2) / z, in z = s^2, for |s| <= 3 - 2 sqrt(2)",
            lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
            abs,
            (0.0, 0.0295),
            terms[1],
        ),
        Fit(
            "LOG_TAIL",
            "(atanh(s) / s - 1 - z / 3) / z^2, in z = s^2, for |s| <= 3 - 2 sqrt(2)",
            lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
            lambda z: z**2,
            (0.0, 0.0295),
            terms[2],
        ),
        Fit(
            "ERF",
            f"log(erfc(x)) / x, for 0 <= x <= {erf_end}",
            lambda x: mp.log(mp.erfc(x)) / x,
            lambda x: (mp.erfc(x) + mp.sqrt(mp.erfc(erf_end)) / 100) * x / mp.erf(x),
            (0.0, erf_end),
            terms[3],
        ),
        Fit(
            "SIN",
            "(sin(r) / r - 1) / z, in z = r^2, for |r| <= 0.8",
            lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
            abs,
            (0.0, 0.64),
            terms[4],
        ),
        Fit(
            "COS",
            "(cos(r) - 1) / z, in z = r^2, for |r| <= 0.8",
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            abs,
            (0.0, 0.64),
            terms[5],
        ),
        Fit(
            "ATAN",
            "(atan(t) / t - 1) / z, in z = t^2, for |t| <= 1",
            lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
            abs,
            (0.0, 1.0),
            terms[6],
        ),
        Fit(
            "GELU_SLOPE",
            f"gelu'(-x) exp(x^2 / 2), for 0 <= x <= {1.5 * erf_end}",
            lambda x: (mp.ncdf(-x) - x * mp.npdf(x)) * mp.exp(x**2 / 2),
            lambda x: mp.exp(-(x**2) / 2),
            (0.0, 1.5 * erf_end),
            terms[7],
        ),
    ]


def literal(value: float, dtype: str) -> str:
    """The shortest decimal that reads back as `value` does in `dtype`."""
    code = "f" if dtype == "f32" else "d"
    exact = struct.pack(code, value)
    texts = (f"{struct.unpack(code, exact)[0]:.{digits}e}" for digits in range(17))
    return next(text for text in texts if struct.pack(code, float(text)) == exact)


def main() -> None:
    print("//! Polynomials, lowest power first, as `xtask/python/fit_polynomials.py` prints them.")
    single, double = fits((5, 3, 3, 9, 3, 4, 8, 12), 4), fits((11, 7, 8, 25, 6, 7, 20, 27), 6)
    for dtype, table in [("f32", single), ("f64", double)]:
        print(f"\npub mod {dtype} {{")
        for fit in table:
            values = ", ".join(literal(c, dtype) for c in fit.coefficients())
            print(f"/// `{fit.meaning}`.\npub const {fit.name}: &[{dtype}] = &[{values}];")
        print("}")


if __name__ == "__main__":
    main()
