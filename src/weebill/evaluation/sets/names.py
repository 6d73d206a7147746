"""Matches a set's classes with a model's: by name where both have names, and else by number."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from weebill.evaluation.sets.labelled import LabelledSet
from weebill.support.errors import Error
from weebill.support.formatting import names_text

WORDNET_ID = re.compile(r"n\d{8}(?!\d)")
GIVE_LABELS = "Give --labels FILE (labels=) with the model's classes in their order, named as the set names them"
_PLACEHOLDER = re.compile(r"(class|label)?[ _]?\d+|", re.IGNORECASE)


def are_real(names: Collection[str]) -> bool:
    """Exporters make up names such as class0 for a model that has none."""
    return not all(_PLACEHOLDER.fullmatch(name) for name in names)


def by_name(names: Sequence[str], model_names: Sequence[str]) -> dict[int, int]:
    """The model's class for each place in `names` that has one. A whole name counts before a synonym."""
    whole: dict[str, list[int]] = defaultdict(list)
    partly: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(model_names):
        whole[_plain(name)].append(index)
        for synonym in _synonyms(name):
            partly[synonym].append(index)
    matches = {}
    for place, name in enumerate(names):
        candidates = whole.get(_plain(name)) or next((partly[x] for x in _synonyms(name) if x in partly), [])
        is_in_step = place in candidates and len(names) == len(model_names)
        if len(candidates) == 1 or is_in_step:
            matches[place] = place if is_in_step else candidates[0]
    return matches


def matched(found: LabelledSet, names: Sequence[str], used: Collection[int]) -> dict[int, int]:
    """The model's class for each of the set's that is `used`, and a number past them for one that it lacks."""
    if not (are_real(names) and are_real(found.model.names)):
        return numbered(found, {index: index for index in used}, dict(enumerate(names)), len(names))
    theirs = found.model.names
    matches = by_name(names, theirs)
    is_in_step = all(place == index for place, index in matches.items())
    if not (missing := [place for place in sorted(used) if place not in matches]):
        found.notes += [] if is_in_step else ["the classes are matched by name, as the model numbers them otherwise"]
    elif is_in_step and len(names) == len(theirs) <= 2 * len(matches):
        pairs = [f"{names[place]!r} as {theirs[place]!r}" for place in missing]
        found.warn(f"some classes are spelled otherwise in the model, and go by their number: {names_text(pairs, 10)}")
        matches |= {place: place for place in missing}
    elif len(missing) == len(used):
        ours = _quoted([names[place] for place in missing])
        raise Error(f"no class of {found.path} ({ours}) is one of the model's ({_quoted(theirs)}). {GIVE_LABELS}")
    else:
        lacking = _quoted([names[place] for place in missing], 10)
        found.warn(f"no one class of the model has the name of {lacking}, so they count as missed. {GIVE_LABELS}")
        matches |= {place: len(theirs) + extra for extra, place in enumerate(missing)}
    found.names = {index: names[place] for place, index in matches.items()} | dict(enumerate(theirs))
    return {place: matches[place] for place in used}


def numbered(
    found: LabelledSet, numbers: dict[int, int], names: Mapping[int, str], declared: int = 0
) -> dict[int, int]:
    """Checks and returns `numbers`, which give the model's class for each of the set's. The set has `declared`."""
    count = found.model.class_count
    if count and (highest := max(numbers.values(), default=0)) >= count:
        raise Error(f"{found.path} has labels of class {highest}, but the model's classes end at {count - 1}")
    if count and declared and declared != count:
        found.warn(f"{found.path} has {declared} classes and the model {count}, and only their numbers match them")
    found.names = {index: names[own] for own, index in numbers.items() if not names.get(own, "0").isdecimal()}
    found.names |= dict(enumerate(found.model.names)) if are_real(found.model.names) else {}
    return numbers


def _quoted(names: Sequence[str], limit: int = 3) -> str:
    return names_text(list(map(repr, names)), limit)


def _plain(name: str) -> str:
    """macOS stores the accents of a folder's name apart from their letters."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def _synonyms(name: str) -> list[str]:
    """Files of labels have lines such as `n01440764 tench, Tinca tinca` and `0 cat`."""
    wordnet = WORDNET_ID.match(name)
    words = name[wordnet.end() :] if wordnet else re.sub(r"^\d+(:\s*|\s+)", "", name)
    return [x for x in dict.fromkeys(map(_plain, [*([wordnet[0]] if wordnet else []), *words.split(",")])) if x]
