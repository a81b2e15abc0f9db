"""What went wrong in a store's fits, in words."""

from .reading import Store


def common_failures(store: Store, most: int = 5) -> str:
    """The commonest failures, each with the replay command's words for one example."""
    failures = store.failures()
    failures["fits"] = failures.groupby(["method", "message"])["fits"].transform("sum")
    kinds = failures.drop_duplicates(["method", "message"]).sort_values("fits", ascending=False, kind="stable")
    lines = ["Failures:"]
    for kind in kinds.head(most).to_dict("records"):
        example = " ".join(f"{name}={kind[name]}" for name in (*store.varied, "replicate"))
        lines.append(f"  {kind['fits']:,} of {kind['method']}: {kind['message']}; first at {example}")
    if len(kinds) > most:
        lines.append(f"  and {len(kinds) - most:,} other messages")
    return "\n".join(lines)
