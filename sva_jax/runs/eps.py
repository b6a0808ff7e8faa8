"""eps as people write it."""

from fractions import Fraction


def parse_eps(text: str | float) -> float:
    """From "2/255" or "0.0078"."""
    try:
        numerator, slash, denominator = str(text).partition("/")
        eps = float(numerator) / (float(denominator) if slash else 1)
    except ValueError, ZeroDivisionError:
        raise ValueError(f"eps must look like 2/255 or 0.0078, not {text!r}.") from None
    if eps >= 1 and not slash:  # far likelier to mean levels than the whole range
        raise ValueError(f"eps is a share of the pixel range. For {text} levels, write {text}/255.")
    if not 0 <= eps <= 1:
        raise ValueError(f"eps must be from 0 to 1, such as 2/255, but is {text}.")
    return eps


def format_eps(eps: float) -> str:
    levels = Fraction(eps * 255).limit_denominator(4)
    return f"{float(levels):g}/255" if float(levels) / 255 == eps else repr(eps)


def eps_in_levels(eps: float, is_8_bit: bool) -> float:
    """A number that `==` can find: 2 for 2/255. An 8-bit clip changes by whole levels alone."""
    from sva_jax.core.pixels import LEVELS, whole_levels  # `sva --help` waits for no JAX

    return int(whole_levels(eps)) if is_8_bit else round(eps * LEVELS, 6)
