"""Hugging Face models, narrowed or made sparse, load again and go on training."""

import copy
import json
from pathlib import Path

import peft
import pytest
import torch
import transformers as hf

from gnn_pl import InputError, SparseLinear, accept_wiring, load_pretrained, wire

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
WIDE = SIZES | {"intermediate_size": 64}
MODELS = {
    "bert": (hf.BertForSequenceClassification, hf.BertConfig(**WIDE)),
    "distilbert": (
        hf.DistilBertForSequenceClassification,
        hf.DistilBertConfig(**SIZES, hidden_dim=64),
    ),
    "gpt2": (hf.GPT2LMHeadModel, hf.GPT2Config(**SIZES)),
    "llama": (hf.LlamaForCausalLM, hf.LlamaConfig(**WIDE, num_key_value_heads=2)),
    "vit": (hf.ViTForImageClassification, hf.ViTConfig(**WIDE, image_size=8, patch_size=2)),
}
FEED_FORWARD = {"bert": "*.intermediate.dense", "distilbert": "*.ffn.*"}


def build(name):
    kind, config = MODELS[name]
    return kind(copy.deepcopy(config)).eval()


def batches(name, width=12):
    random = torch.Generator().manual_seed(0)
    if name == "vit":
        return [{"pixel_values": x} for x in torch.randn(4, 8, 3, 8, 8, generator=random)]
    ids = torch.nn.functional.pad(
        torch.randint(1, 50, (4, 8, 12), generator=random), (0, width - 12)
    )
    masks = torch.arange(width) < torch.randint(4, 13, (4, 8, 1), generator=random)
    return [
        {"input_ids": i * m, "attention_mask": m.long()} for i, m in zip(ids, masks, strict=True)
    ]


def assert_same(first, second, name):
    batch = batches(name)[0]
    torch.testing.assert_close(first.eval()(**batch).logits, second.eval()(**batch).logits)


@pytest.mark.parametrize("name", MODELS)
def test_blocks_and_heads_are_found_narrowed_and_loaded_again(name):
    summary = wire(model := build(name), batches(name), density=0.5, evenly=True)
    assert sum("16 of 32 inputs" in what for what in summary.layers.values()) >= 2
    assert (
        sum(
            what.endswith(("32 of 64 inputs", "64 of 128 inputs"))
            for what in summary.layers.values()
        )
        == 2
    )
    model.save_pretrained("small")
    assert_same(loaded := load_pretrained("small"), model, name)
    assert type(loaded) is type(model)
    (fresh := accept_wiring(build(name))).load_state_dict(model.state_dict())
    assert_same(fresh, model, name)


@pytest.mark.parametrize("name", MODELS)
def test_even_widths_load_without_us(name):
    layers = FEED_FORWARD.get(name, "*.mlp.*")
    wire(model := build(name), batches(name), layers, 0.25, "units", evenly=True)
    model.save_pretrained("small")
    assert_same(type(model).from_pretrained("small"), model, name)
    assert "gnn_pl" not in Path("small/config.json").read_text()


@pytest.mark.parametrize("density", [0.1, 0.5])
def test_sparse_layers_load_again(density):
    wire(model := build("distilbert"), batches("distilbert"), "*.ffn.lin?", density, "refit")
    model.save_pretrained("sparse")
    assert_same(loaded := load_pretrained("sparse"), model, "distilbert")
    assert isinstance(loaded.distilbert.transformer.layer[1].ffn.lin2, SparseLinear)


def test_padding_changes_nothing():
    models = [build("bert")]
    models.append(copy.deepcopy(models[0]))
    for model, width in zip(models, (12, 40), strict=True):
        torch.manual_seed(0)
        wire(model, batches("bert", width), "*.intermediate.dense", 0.25, "units")
    torch.testing.assert_close(*(model.state_dict() for model in models), atol=0, rtol=0)


def test_the_trainer_and_lora_train_save_and_merge_a_narrowed_model():
    wire(model := build("distilbert"), batches("distilbert"), density=0.5)
    model.save_pretrained("small")
    config = peft.LoraConfig(target_modules="all-linear", task_type="SEQ_CLS")
    adapted, batch = peft.get_peft_model(model, config), batches("distilbert")[0]
    rows = [{k: v[i] for k, v in batch.items()} | {"labels": i % 2} for i in range(8)]
    before = adapted.eval()(**batch).logits
    arguments = hf.TrainingArguments("out", learning_rate=0.01, use_cpu=True, report_to="none")
    hf.Trainer(adapted, arguments, train_dataset=rows).train()
    assert not torch.allclose(adapted.eval()(**batch).logits, before, atol=1e-3)
    adapted.save_pretrained("adapter")
    assert not json.loads(Path("adapter/adapter_config.json").read_text())[
        "base_model_name_or_path"
    ]
    assert_same(
        again := peft.PeftModel.from_pretrained(load_pretrained("small"), "adapter"),
        adapted,
        "distilbert",
    )
    with pytest.raises(InputError, match="peft adapter"):
        wire(again, batches("distilbert"))
    again.merge_and_unload().save_pretrained("merged")
    assert_same(load_pretrained("merged"), adapted, "distilbert")


def test_a_compiled_model_is_narrowed_and_loads_from_a_subfolder():
    model = build("bert")
    wire(torch.compile(model), batches("bert"), density=0.5, progress=False)
    model.save_pretrained("saved/small")
    loaded = load_pretrained("saved", subfolder="small")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
