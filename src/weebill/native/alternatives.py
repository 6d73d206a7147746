"""A network that takes several ranks is several in the file. All but the first have their inputs' ranks in the name."""

import re
from collections.abc import Iterable


def alternative_name(network: str, ranks: Iterable[int]) -> str:
    return f"{network}:{','.join(map(str, ranks))}"


def alternatives_of(network: str, names: Iterable[str]) -> dict[tuple[int, ...], str]:
    """Their names, by the ranks of their inputs."""
    matches = (re.fullmatch(rf"{re.escape(network)}:(\d(?:,\d)*)", name) for name in names)
    return {tuple(map(int, match[1].split(","))): match[0] for match in matches if match}
