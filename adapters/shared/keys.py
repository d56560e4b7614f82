"""Names the keys of a recipe that the chosen reader has no use for."""


def ignored_keys(reason: str, **keys: object) -> list[str]:
    """A note on those of `keys` that are set."""
    names = ", ".join(f"data.{key}" for key, value in keys.items() if value)
    return [f"Ignored {names}: {reason}."] if names else []
