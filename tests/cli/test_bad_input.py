import re
from pathlib import Path

import pytest

from tests.helpers import FIXTURES, run_command, write_mnist


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search.neuron=4", 'search.neuron is not a setting. Did you mean "neurons"'),
        ("+search.neuron=4", 'search.neuron is not a setting. Did you mean "neurons"'),
        ("+sed=1", 'sed is not a setting. Did you mean "seed"'),
        ("data=MNIST", 'data=MNIST does not exist. Did you mean "mnist"'),
        ("search.neurons=0", "search.neurons must be a whole number of at least 1, but is 0"),
        ("search.neurons=1000000", "GB of memory.* Lower search.neurons"),
        ("seed=one", "seed must be a whole number"),
        ("data.val_fraction=1.5", "data.val_fraction must be above 0 and below 1"),
        ("optimizer.lr=0", "lr must be above 0"),
        ("trainer.max_epochs=-1", "trainer.max_epochs must be a whole number"),
        ("+trainer.epochs=1", "Lightning refuses.*epochs"),
        ("trainer=gpu", "needs a GPU, and torch .* Use trainer=cpu"),
        ("+trainer.strategy=fsdp", "trainer.strategy must be auto or ddp"),
        ("data=toy model=cnn", "A CNN needs images"),
        ("data=toy model=resnet20", "A ResNet needs images"),
        ("search=fields search.connections=100", "connections must be at least 2,816"),
        ("search=psa", "needs a group structure, and the search finds a tree"),
        ("model=mlp shuffle_structure=true", "fixed wiring"),
        ("data=array", "data.path must be an .npz or svmlight file"),
        ("structure=nowhere.npz", "nowhere.npz cannot be read"),
        (f"structure={FIXTURES}/v1/group.npz", "3 inputs and 2 outputs, but the data has 64"),
        ("model=mlp optimizer.lr=1e30", "loss turned NaN.*Lower the learning rate"),
    ],
)
def test_the_message_names_the_cause(cli, line, message, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(SystemExit) as stop:
        cli(line)
    assert re.fullmatch(f"Error: .*{message}.*", stop.value.code)
    assert not Path("run/metrics.json").exists()


@pytest.mark.slow
def test_a_cut_file_ends_the_process_without_a_traceback():
    write_mnist(Path("data/mnist"))
    path = Path("data/mnist/train-images-idx3-ubyte.gz")
    path.write_bytes(path.read_bytes()[:500])
    errors = run_command("train", "data=mnist", check=False).stderr
    assert f"{path} is cut off" in errors.splitlines()[-1]
    assert "Traceback" not in errors
