"""What went wrong in a store's fits, in words."""

from .reading import Store


def common_failures(store: Store, most: int = 5, *, method: str | None = None) -> str:
    """The commonest reasons why fits failed or did not converge, each with an example to replay."""
    failures = store.failures()
    failures = failures[failures["method"] == method] if method else failures
    failures["fits"] = failures.groupby(["method", "message"])["fits"].transform("sum")
    kinds = failures.drop_duplicates(["method", "message"]).sort_values("fits", ascending=False, kind="stable")
    lines = ["What went wrong:"]
    for kind in kinds.head(most).to_dict("records"):
        example = " ".join(f"{name}={kind[name]}" for name in (*store.varied, "replicate"))
        lines.append(f"  {kind['fits']:,} of {kind['method']}: {kind['message']}; first at {example}")
    if len(kinds) > most:
        lines.append(f"  and {len(kinds) - most:,} other messages")
    return "\n".join(lines)
