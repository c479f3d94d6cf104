"""Names and made-up words, which carry no knowledge that could give an answer away."""

from random import Random
from typing import TypeVar

T = TypeVar("T")

_PEOPLE = """Ada Bruno Chidi Dagny Emeka Farah Goran Hana Imran Jun Keiko Lars Mirela Nuno Oksana Priya Quentin Rafael
Sanna Tomas Umar Vera Wen Ximena Yusuf Zofia Amara Boris Carmen Dmitri Elif Femi Greta Hugo Ines Jorge Kofi Leila"""
PEOPLE = _PEOPLE.split()

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def made_up(rng: Random, count: int) -> list[str]:
    """Different words of three syllables. Being of one length, none is part of another."""
    size = len(_SYLLABLES)
    return [
        _SYLLABLES[number % size] + _SYLLABLES[number // size % size] + _SYLLABLES[number // size**2]
        for number in rng.sample(range(size**3), count)
    ]


def proper_names(rng: Random, count: int) -> list[str]:
    return [word.capitalize() for word in made_up(rng, count)]


def shuffled(rng: Random, things: list[T]) -> list[T]:
    return rng.sample(things, len(things))
