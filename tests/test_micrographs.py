import shutil

import pandas as pd
from walkthrough import Walkthrough


def test_the_manual_leads_from_a_table_to_a_verdict_for_each_specimen(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(sample / "metal", "lab")
    truth = pd.read_csv("lab/labels.csv")
    for path, specimen in truth[["path", "specimen"]].to_numpy():
        (tmp_path / "new" / specimen).mkdir(parents=True, exist_ok=True)
        shutil.copy(f"lab/{path}", tmp_path / "new" / specimen)

    page = Walkthrough("micrographs.md")
    page.start({"train.epochs": 10})
    page.train()
    page.run("flawline", "predict")

    assert (
        not page.commands and "Always guessing" in (tmp_path / "metal/reports/heat/report.html").read_text()
    )
    results, specimens = pd.read_csv("results.csv"), truth.groupby("specimen").first()
    assert len(results) == len(specimens)
    assert (results["temperature_c"].to_numpy() == specimens["temperature_c"].to_numpy()).mean() > 0.8
