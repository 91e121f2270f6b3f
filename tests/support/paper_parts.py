"""The paper's pretrained parts in their published forms, with weights that are made here."""

import json
import warnings
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

STANZA_SENTENCES = [
    "the heart/ANATOMY is enlarged/OBSERVATION .",
    "there is a right/ANATOMY_MODIFIER pleural/ANATOMY effusion/OBSERVATION .",
    "no/UNCERTAINTY pleural/ANATOMY effusion/OBSERVATION .",
    "there is no/UNCERTAINTY pneumothorax/OBSERVATION .",
    "a zebra/OBSERVATION in the chest/ANATOMY .",
]


def save_backbone(folder, architecture):
    folder.mkdir()
    torch.manual_seed(0)
    save_file(timm.create_model(architecture).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture}))
    return folder


def save_retriever(folder, name="densenet121-res224-mimic_ch"):
    """A pickled torchxrayvision DenseNet, whose statistics suit input of ±1024."""
    with warnings.catch_warnings():
        from torchxrayvision import models

    folder.mkdir()
    torch.manual_seed(0)
    network = models.DenseNet()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network(torch.nn.functional.interpolate(torch.rand(2, 1, 9, 9) * 2048 - 1024, 224, mode="bilinear"))
    torch.save(network, folder / Path(models.model_urls[name]["weights_url"]).name)
    return folder


def save_stanza(folder):
    """Stanza's own tagger, taught `STANZA_SENTENCES`, in the layout that `stanza.download` makes."""
    from stanza import Document
    from stanza.models import ner_tagger
    from stanza.models.ner.data import DataLoader
    from stanza.models.ner.trainer import Trainer

    def token(number, word):
        text, _, kind = word.partition("/")
        return {"id": number, "text": text, "ner": f"B-{kind}" if kind else "O"}

    sentences = [[token(*pair) for pair in enumerate(line.split(), start=1)] for line in STANZA_SENTENCES]
    options = "--shorthand en_radiology --no_pretrain --hidden_dim 16 --word_emb_dim 16 --no_char --dropout 0"
    settings = ner_tagger.parse_args(
        [*options.split(), "--word_dropout", "0", "--optim", "adam", "--lr", "0.05", "--cpu"]
    )
    torch.manual_seed(0)
    batches = DataLoader(Document(sentences), 8, settings)
    trainer = Trainer(args=settings, vocab=batches.vocab, device="cpu")
    for _ in range(40):
        trainer.update(batches[0])
    (folder / "en" / "ner").mkdir(parents=True)
    trainer.save(folder / "en" / "ner" / "radiology.pt")
    english = {"lang_name": "English", "tokenize": {"mimic": {}}, "ner": {"radiology": {}}, "packages": {}}
    (folder / "resources.json").write_text(json.dumps({"en": english}))
    return folder


def radgraph_report(*entities):
    """Each entity is (tokens, label, relation, the number of its target)."""
    return {
        "text": " ".join(entity[0] for entity in entities),
        "entities": {
            str(number): {
                "tokens": tokens,
                "label": label,
                "start_ix": number - 1,
                "end_ix": number - 1,
                "relations": [[link[0], str(link[1])]] if link else [],
            }
            for number, (tokens, label, *link) in enumerate(entities, start=1)
        },
        "data_source": "MIMIC-CXR",
        "data_split": "train",
    }


def save_radgraph(folder):
    folder.mkdir()
    effusion = radgraph_report(("Pleural", "ANAT-DP"), ("effusions", "OBS-DA", "located_at", 1))
    heart = radgraph_report(("heart", "ANAT-DP"), ("enlarged", "OBS-DP", "located_at", 1))
    rare = radgraph_report(("opacity", "OBS-DP", "suggestive_of", 2), ("pneumonia", "OBS-U"))
    files = {
        "train": [effusion] * 9 + [heart] * 11,
        "dev": [effusion] * 2 + [rare] * 10,
        "MIMIC-CXR_graphs": [heart, rare] * 4,
    }
    for name, reports in files.items():
        named = {f"p10/p10000032/s{500 + number}.txt": report for number, report in enumerate(reports)}
        (folder / f"{name}.json").write_text(json.dumps(named))
    return folder
