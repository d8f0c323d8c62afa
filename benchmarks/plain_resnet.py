"""The score of a plain ResNet-34 fine-tune, on the table's own folds. Not timed, so it may use bfloat16."""

from pathlib import Path

import pandas as pd
import timm
import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score
from steps import Figures
from torch.utils.data import DataLoader
from training import BATCH, Files

from flawline.support.device import autocast, keep_memory, pick_device

EPOCHS, RATE = 10, 1e-4


def plain_score(labels: Path) -> Figures:
    table, device = pd.read_csv(labels), pick_device("auto")
    table["code"], classes = pd.factorize(table["damage"])
    keep_memory()
    torch.manual_seed(0)

    def batches(rows: pd.DataFrame, train: bool) -> DataLoader:
        files = Files([labels.parent / path for path in rows["path"]], rows["code"].tolist(), flip=train)
        return DataLoader(files, BATCH, shuffle=train, drop_last=train)

    def logits(net: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
        with autocast(device):
            return net(((images - 0.45) / 0.226).to(device, memory_format=torch.channels_last)).float().cpu()

    for fold, test in table.groupby("fold"):
        net = timm.create_model("resnet34.a1_in1k", pretrained=True, num_classes=len(classes))
        optimiser = torch.optim.AdamW(net.to(device, memory_format=torch.channels_last).parameters(), RATE)
        for _ in range(EPOCHS):
            for images, codes in batches(table[table["fold"] != fold], True):
                optimiser.zero_grad()
                F.cross_entropy(logits(net, images), codes).backward()
                optimiser.step()
        with torch.no_grad():
            answers = [logits(net.eval(), images).argmax(1) for images, _ in batches(test, False)]
        table.loc[test.index, "answer"] = torch.cat(answers).tolist()
    return {"macro_f1": f1_score(table["code"], table["answer"], average="macro")}
