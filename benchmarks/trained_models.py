"""Accuracy against measured latency, for trained models that `wire` and its peers have pruned.

    python -m benchmarks.trained_models sst2 FOLDER        # with train.csv and dev.csv
    python -m benchmarks.trained_models wikitext FOLDER    # with valid.txt and test.txt
    python -m benchmarks.trained_models cnn RUN            # of model=cnn data=cifar10

Each speed is the dense model's time over this one's, with the two taking turns.
"""

import argparse
import math
import warnings
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime
import pandas as pd
import torch
import torch.nn.functional as F
import transformers as hf
from onnxruntime.quantization import quantize_dynamic
from torch import nn

from benchmarks.pruning_peers import torch_pruning, wanda
from benchmarks.timing import peak_gb, race, seconds
from gnn_pl import Cifar10, load_model, wire
from gnn_pl.nn.layers import DenseLinear

SST2, GPT2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "distilbert/distilgpt2"


def report(name: str, **figures: float) -> None:
    """Print one line of figures."""
    print(f"{name:<44}", *(f"{key} {value:.4g} " for key, value in figures.items()), flush=True)


def wired(dense: nn.Module, batches: Any, *arguments: Any, **settings: Any) -> nn.Module:
    """Return a wired copy of the model, and print the time that wiring took."""
    model = deepcopy(dense)
    time = seconds(lambda: wire(model, batches, *arguments, **settings, progress=False))
    report("(wiring)", seconds=time, peak_gb=peak_gb())
    return model


@torch.no_grad()
def speed(dense: Callable[..., Any], other: Callable[..., Any], batch: Any) -> float:
    """Return the dense model's time over the other's, on a dictionary or on one tensor."""
    calls = [
        partial(f, batch) if torch.is_tensor(batch) else partial(f, **batch) for f in (dense, other)
    ]
    before, after = race(*calls, rounds=5)
    return before / after


def in_onnx_runtime(model: nn.Module, example: Any, int8: bool = False) -> Callable[..., Any]:
    """Export the model, and return a function that gives its logits from ONNX Runtime."""
    options, shape = onnxruntime.SessionOptions(), {0: "rows", 1: "tokens"}
    options.intra_op_num_threads = torch.get_num_threads()
    with TemporaryDirectory() as folder:
        path, shapes = Path(folder, "model.onnx"), dict.fromkeys(example, shape)
        program = torch.onnx.export(model, kwargs=example, dynamic_shapes=shapes, verbose=False)
        if int8:
            (graph := program.model_proto).graph.ClearField("value_info")
            quantize_dynamic(graph, path)
        else:
            program.save(path)
        session = onnxruntime.InferenceSession(path, options)
    return lambda **x: torch.from_numpy(session.run(None, {k: v.numpy() for k, v in x.items()})[0])


def fine_tune(model: Any, batches: list[Any]) -> Any:
    """Train for one epoch of AdamW with a decaying rate, and with frozen embeddings."""
    model.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.AdamW(
        [p for p in model.train().parameters() if p.requires_grad], 5e-5, fused=True
    )
    schedule = hf.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for number in torch.randperm(len(batches)):
        optimizer.zero_grad()
        model(**batches[number]).loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def sst2(folder: Path) -> None:
    """Compare ways to prune DistilBERT on SST-2."""
    tokenizer = hf.AutoTokenizer.from_pretrained(SST2)
    dense = hf.AutoModelForSequenceClassification.from_pretrained(SST2)

    def batched(frame: pd.DataFrame, labelled: bool = True) -> list[dict[str, Any]]:
        frame, batches = frame.iloc[frame.text.str.len().argsort()], []
        for part in (frame[start : start + 32] for start in range(0, len(frame), 32)):
            tokens = tokenizer(list(part.text), padding=True, return_tensors="pt")
            batches.append({key: tokens[key] for key in ("input_ids", "attention_mask")})
            batches[-1] |= {"labels": torch.tensor(part.label.to_numpy())} if labelled else {}
        return batches

    train, dev = (pd.read_csv(folder / name) for name in ("train.csv", "dev.csv"))
    train = train.sample(frac=1, random_state=0)
    calibration = [batched(train[start : start + 32], False)[0] for start in range(0, 640, 32)]
    test_batches, many = batched(dev), batched(dev, False)[len(dev) // 64]
    one = {key: value[:1] for key, value in many.items()}

    @torch.no_grad()
    def accuracy(model: Callable[..., Any]) -> float:
        correct = 0
        for batch in test_batches:
            found = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"])
            correct += int((getattr(found, "logits", found).argmax(1) == batch["labels"]).sum())
        return 100 * correct / len(dev)

    def show(name: str, model: Any, base: Any = dense) -> None:
        report(
            name,
            accuracy=accuracy(model),
            one=speed(base, model, one),
            many=speed(base, model, many),
        )

    def show_onnx(model: Any) -> None:
        session = in_onnx_runtime(model, many)
        report(
            "  in ONNX Runtime",
            one=speed(runtime, session, one),
            many=speed(runtime, session, many),
        )

    report("Dense", accuracy=accuracy(dense), peak_gb=peak_gb())
    show(
        "A tenth of the feed-forward units",
        ours := wired(dense, calibration, "*.ffn.*", 0.1, "units"),
    )
    runtime = in_onnx_runtime(dense, many)
    show_onnx(ours)
    show("  in ONNX Runtime, with int8", in_onnx_runtime(ours, many, int8=True), runtime)
    show("  after one epoch", fine_tune(ours, batched(train)))
    ours = wired(dense, calibration, "*.transformer.*", 0.2, "units")
    show("A fifth of the units and heads", ours)
    show_onnx(ours)
    show("  after one epoch", fine_tune(ours, batched(train)))
    show("Dense, in ONNX Runtime with int8", in_onnx_runtime(dense, many, int8=True), runtime)
    show("Wanda", wanda(dense, calibration[:8], ".ffn.", 0.1))
    labelled = batched(train[:320])
    for name, model in torch_pruning(
        dense, one, labelled, lambda m, b: m(**b).loss, ("lin1",), 0.1
    ):
        show(name, model)


def wikitext(folder: Path) -> None:
    """Measure DistilGPT2's perplexity and speed with half of its feed-forward units."""
    tokenizer, dense = (
        hf.AutoTokenizer.from_pretrained(GPT2),
        hf.AutoModelForCausalLM.from_pretrained(GPT2),
    )

    def windows(name: str, count: int) -> list[dict[str, Any]]:
        """Return windows of 128 tokens, spread evenly over the file, in batches of four."""
        ids = torch.tensor(tokenizer((folder / name).read_text()).input_ids).unfold(0, 128, 128)
        return [{"input_ids": part} for part in ids[:: len(ids) // count][:count].split(4)]

    @torch.no_grad()
    def perplexity(model: Any) -> float:
        losses = [model(**batch, labels=batch["input_ids"]).loss for batch in test_batches]
        return math.exp(torch.stack(losses).mean())

    test_batches = windows("test.txt", 100)
    report("Dense", perplexity=(before := perplexity(dense)))
    after = perplexity(ours := wired(dense, windows("valid.txt", 160), "*.mlp.*", 0.5, "units"))
    report(
        "Half of the feed-forward units",
        perplexity=after,
        ratio=after / before,
        speed=speed(dense, ours, test_batches[0]),
    )


def cnn(run: Path) -> None:
    """Compare ways to narrow a trained CIFAR-10 CNN."""
    dense = load_model(run).network
    for name, layer in list(dense.named_modules()):
        if isinstance(layer, DenseLinear):  # Torch-Pruning knows only torch's own layers.
            dense.set_submodule(name, linear := nn.Linear(*layer.weight.shape))
            linear.load_state_dict({"weight": layer.weight.T, "bias": layer.bias})
    names = [name for name, m in dense.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    (data := Cifar10()).setup()
    calibration = [batch for batch, _ in zip(data.train_dataloader(), range(32), strict=False)]
    test_batches = list(data.evaluation("test")[""])

    @torch.no_grad()
    def show(name: str, model: nn.Module) -> None:
        correct = torch.cat([model(x).argmax(1) == y for x, y in test_batches])
        report(
            name,
            accuracy=100 * correct.float().mean(),
            speed=speed(dense, model, calibration[0][0]),
        )

    def loss(model: nn.Module, batch: Any) -> torch.Tensor:
        return F.cross_entropy(model(batch[0]), batch[1])

    show("Dense", dense)
    show("Half of each layer's units", wired(dense, calibration, density=0.5, evenly=True))
    show("Half, as one budget", wired(dense, calibration, density=0.5))
    for name, model in torch_pruning(
        dense, calibration[0][0], calibration, loss, tuple(names[:-1]), 0.5
    ):
        show(name, model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["sst2", "wikitext", "cnn"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    {"sst2": sst2, "wikitext": wikitext, "cnn": cnn}[arguments.task](arguments.folder)
