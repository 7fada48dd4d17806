import math
import random

import pytest

from gpusched import ValidationCode, ValidationError
from gpusched._describe.extents import MAX_LENGTH, parse_extent

NAMES = {"m": 0, "k": 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("m", 7),
        ("m + k * 2", 13),
        ("(m + k) * 2", 20),
        ("m - k - 1", 3),
        ("(m + 31) / 32", 1),
        ("(k - m) / 3", -1),
        ("(k - m) % 3", -1),
        ("0x10 * 2ull", 32),
        pytest.param("1+" * 127 + "1", 128, id="longest"),
    ],
)
def test_extents_follow_c(text, expected):
    assert parse_extent(text, NAMES)([7, 3]) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "m +", "(m", "m)", "m k", "m ** k", "1.5", "010", "n", "m.real", "sizeof(float)"),
        "print('hello')",
        "(" * 17 + "m" + ")" * 17,
        "1" * (MAX_LENGTH + 1),
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValidationError) as caught:
        parse_extent(text, NAMES)
    assert caught.value.code is ValidationCode.SIGNATURE


def expression(rng, depth):
    """Random text, and its value in C for m = 7 and k = 3."""
    if not depth:
        return rng.choice([("m", 7), ("k", 3), ("2", 2), ("11", 11)])
    (left, a), (right, b) = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    results = {"+": a + b, "-": a - b, "*": a * b}
    if b:
        results |= {"/": math.trunc(a / b), "%": int(math.fmod(a, b))}
    symbol = rng.choice(list(results))
    return f"({left}{symbol}{right})", results[symbol]


def test_random_expressions_have_their_c_value():
    rng = random.Random(0)
    for _ in range(2000):
        text, value = expression(rng, 3)
        assert parse_extent(text, NAMES)([7, 3]) == value, text


def test_random_text_is_parsed_or_refused():
    rng = random.Random(0)
    parsed = 0
    for _ in range(20_000):
        text = "".join(rng.choices("mk012xu+-*/%() .é²٣\0", k=rng.randint(0, 6)))
        try:
            value = parse_extent(text, NAMES)([7, 3])
        except (ValidationError, ZeroDivisionError):
            continue
        assert type(value) is int
        parsed += 1
    assert parsed > 500
