"""Limits on how much a model's JSON may hold, checked before it is parsed.

A parsed value takes many times the room of its text, so the limit on a file's bytes is not enough.
"""

from triad_server.errors import ModelError

# Room for about a million tree nodes, and for some 30,000 trees.
MAX_VALUES = 10_000_000
MAX_STRINGS_AND_CONTAINERS = 2_000_000


def require_small_json(text: str) -> None:
    """Refuse JSON that is over a limit. Punctuation inside strings counts too."""
    strings_and_containers = text.count('"') // 2 + text.count("[") + text.count("{")
    require_few_values(text.count(","), strings_and_containers)


def require_few_values(values: int, strings_and_containers: int) -> None:
    if values > MAX_VALUES or strings_and_containers > MAX_STRINGS_AND_CONTAINERS:
        raise ModelError(
            f"the model is over the limit of {MAX_VALUES:,} values, or of "
            f"{MAX_STRINGS_AND_CONTAINERS:,} strings, lists and objects. Use fewer trees, leaves "
            "or levels"
        )
