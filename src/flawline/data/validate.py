"""Running the Great Expectations suites under pipeline/expectations."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from flawline.config.base import read_yaml
from flawline.config.task import Labels
from flawline.data.misreads import signs
from flawline.data.regions import labels_of
from flawline.data.tables import label_columns
from flawline.support import atomic
from flawline.support.errors import FlawlineError
from flawline.support.layout import is_edited

SUITES = Path("pipeline/expectations")


@dataclass(frozen=True)
class Check:
    suite: str
    name: str
    critical: bool
    failure: str  # Empty when the check passed.

    @property
    def warning(self) -> str:
        return f"Warning, not met: {self.name}: {self.failure}"


def check_manifest(manifest: pd.DataFrame, labels: Labels, suites: Path = SUITES) -> list[Check]:
    columns = label_columns(manifest)

    def unknown(row: dict[str, Any]) -> str:
        if is_edited(row["origin"]):  # A class made on the review page is no typing error.
            return ""
        strange = [
            name
            for column in columns
            if (known := labels.known.get(column.removeprefix("label:")))
            for name in (row[column], *labels_of(row["regions"]))
            if name and name not in known
        ]
        return ", ".join(strange)

    frame = manifest.assign(
        exists=~manifest["digest"].str.startswith("missing:"),
        decodes=manifest["fault"] == "",
        unknown_labels=[unknown(row) for row in manifest.to_dict("records")],
    )
    return _run(
        suites / "manifest.yaml",
        frame.join(signs(manifest)),
        manifest["path"] + " (" + manifest["origin"] + ")",
    )


def check_splits(splits: pd.DataFrame, suites: Path = SUITES) -> list[Check]:
    frame = splits.assign(folds_of_group=splits.groupby("group")["fold"].transform("nunique"))
    return _run(suites / "splits.yaml", frame, splits["path"] + " (group " + splits["group"] + ")")


def _run(file: Path, frame: pd.DataFrame, rows: pd.Series) -> list[Check]:
    import great_expectations as gx

    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
    context: Any = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    listed = read_yaml(file)
    try:
        suite = gx.ExpectationSuite(name=file.stem, expectations=listed)
    except Exception as error:  # Great Expectations raises many types for a faulty suite.
        raise FlawlineError(f"{file} is not a valid list of expectations: {error}") from error
    batch = context.data_sources.pandas_default.read_dataframe(frame)
    results = batch.validate(suite, result_format="COMPLETE").results
    return [_check(file.stem, result, rows) for result in results]


def _check(suite: str, result: Any, rows: pd.Series) -> Check:
    config, found = result.expectation_config, result.result
    indices, values = found.get("unexpected_index_list") or [], found.get("unexpected_list") or []
    named = []
    for index, value in zip(indices, values, strict=False):
        named.append(f"{rows[index]}: {value}" if isinstance(value, str) else rows[index])
    # Great Expectations cuts its lists short, but not its count.
    others = (found.get("unexpected_count") or 0) - len(named[:20])
    detail = ", ".join(named[:20]) + f" and {others:,} more" * (others > 0)
    detail = detail or f"found {found.get('observed_value', 'no such column')}"
    return Check(
        suite,
        config.description or config.type,
        config.severity == "critical",
        "" if result.success else detail,
    )


def conclude(checks: list[Check], junit: Path | None, *, strict: bool = False) -> None:
    """Write JUnit XML, then raise for failed critical checks or, if `strict`, for any."""
    failed = [check for check in checks if check.failure and (check.critical or strict)]
    if junit:
        atomic.write(junit, _junit(checks, failed))
    for check in checks:
        if check.failure and check not in failed:
            print(check.warning)
    raise_for(failed)


def raise_for(failed: list[Check]) -> None:
    if failed:
        lines = [f"- {check.name}: {check.failure}" for check in failed]
        raise FlawlineError(
            "\n".join([f"The data failed validation against {SUITES.as_posix()}. Not met:", *lines])
        )


def _junit(checks: list[Check], failed: list[Check]) -> bytes:
    root = ElementTree.Element(
        "testsuite", name="flawline", tests=str(len(checks)), failures=str(len(failed))
    )
    for check in checks:
        case = ElementTree.SubElement(root, "testcase", classname=check.suite, name=check.name)
        if check.failure:
            text = "".join(filter(str.isprintable, check.failure))  # XML cannot hold control characters.
            ElementTree.SubElement(case, "failure" if check in failed else "system-out").text = text
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)
