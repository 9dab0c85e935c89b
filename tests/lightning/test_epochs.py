import shutil

import pytest
from pytorch_lightning import Callback

from gnn_pl import MLP, InputError, Run, Toy


class Scripted(Callback):
    """Replaces the validation loss, and notes the epochs that ran."""

    def __init__(self, losses):
        self.losses, self.epochs = losses, []

    def on_train_epoch_start(self, trainer, module):
        self.epochs.append(trainer.current_epoch)

    def on_validation_end(self, trainer, module):
        if trainer.state.fn == "fit":
            trainer.callback_metrics["val/loss"].fill_(self.losses[trainer.current_epoch])


def epochs_that_run(losses, patience, **run):
    script = Scripted(losses)
    run = Run(data=Toy(), progress=False, report=False, **run)
    run.fit(MLP, max_epochs=len(losses), patience=patience, callbacks=[script])
    return script.epochs


@pytest.mark.parametrize(("patience", "epochs"), [(1, 3), (2, 6), (3, 8), (None, 8)])
def test_training_stops_after_so_many_epochs_without_a_better_score(patience, epochs):
    assert len(epochs_that_run([5, 3, 4, 2, 3, 4, 1, 2], patience)) == epochs


def test_a_network_that_has_stopped_does_not_train_on_when_its_run_resumes(tmp_path):
    class Interrupted(Scripted):
        def on_train_end(self, *_):
            shutil.copytree(tmp_path / "whole", tmp_path / "cut")

    losses, settings = [2, 1, 3, 4, 0, 0], {"max_epochs": 6, "patience": 2}
    for folder, script in {"whole": Interrupted(losses), "cut": Scripted(losses)}.items():
        run = Run(data=Toy(), folder=tmp_path / folder, progress=False, report=False, resume=True)
        run.train(MLP, callbacks=[script], **settings)
        assert script.epochs == ([0, 1, 2, 3] if folder == "whole" else [])


def test_patience_is_a_count():
    with pytest.raises(InputError, match="patience"):
        epochs_that_run([1], 0.5)
