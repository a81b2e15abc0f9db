"""A table of measures with the methods as columns, as papers print it."""

import pandas as pd

TROUBLES = ("n_unconverged", "n_failed")


def widened(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell and quantity, and columns such as `bias[glmm]` and `bias[glmm]_mcse`."""
    keys = [name for name in table.columns[: list(table).index("quantity") + 1] if name != "method"]
    rows = table[keys].drop_duplicates().reset_index(drop=True)
    by_method = {method: rows.merge(own, how="left", on=keys) for method, own in table.groupby("method", sort=False)}
    columns = {}
    for name in (*(name for name in table if f"{name}_mcse" in table), *TROUBLES):
        for method, own in by_method.items():
            if name in TROUBLES:
                columns[f"{name}[{method}]"] = own[name].astype("Int64")
            elif own[name].notna().any():
                columns |= {f"{name}[{method}]": own[name], f"{name}[{method}]_mcse": own[f"{name}_mcse"]}
    return pd.concat([rows, pd.DataFrame(columns)], axis="columns")
