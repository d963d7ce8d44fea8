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


def fits(terms: tuple[int, int, int, int], erf_end: float) -> list[Fit]:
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
            "ERF_NEAR",
            "erf(x) / x - 1, in x^2, for |x| <= 1",
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda _: 1,
            (0.0, 1.0),
            terms[2],
        ),
        Fit(
            "ERF_FAR",
            f"log(erfc(x)), in x - 1, for 1 <= x <= {erf_end}",
            lambda u: mp.log(mp.erfc(u + 1)),
            lambda u: mp.erfc(u + 1) + mp.sqrt(mp.erfc(erf_end)) / 100,
            (0.0, erf_end - 1),
            terms[3],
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
    for dtype, table in [("f32", fits((5, 3, 7, 7), 4)), ("f64", fits((11, 7, 12, 17), 6))]:
        print(f"\npub(crate) mod {dtype} {{")
        for fit in table:
            values = ", ".join(literal(c, dtype) for c in fit.coefficients())
            print(f"/// `{fit.meaning}`.\npub(crate) const {fit.name}: &[{dtype}] = &[{values}];")
        print("}")


if __name__ == "__main__":
    main()
