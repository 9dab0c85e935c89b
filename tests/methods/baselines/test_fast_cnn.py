import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from gnn_pl import Digits, FastCNN, InputError, Run, Task, export_onnx, load_model
from gnn_pl.core.inputs import Inputs, numbered

CLASSES = Task("classes", ("a", "b"))


def test_the_first_layer_decorrelates_each_patch():
    network = FastCNN(Inputs(numbered("x", 90), "pixels", (3, 5, 6)), CLASSES)
    images = 10 * (torch.randn(500, 3, 5, 6) + torch.randn(500, 1, 1, 1))
    network.fit_whitening(images.flatten(1))
    positive, negative = F.conv2d(images, network.whitening).transpose(0, 1).flatten(1).chunk(2)
    torch.testing.assert_close(positive.cov(), torch.eye(12), atol=0.01, rtol=0)
    torch.testing.assert_close(negative, -positive)


def test_it_learns_digits_and_predicts_the_same_after_loading_and_in_onnx():
    run = Run(data=Digits(), folder="run", progress=False, report=False)
    assert run.train(FastCNN, max_epochs=4)["test/accuracy"] > 0.95
    export_onnx(model := load_model("run"), "model.onnx")
    assert model.network.whitening.abs().max() > 1  # Before it is fitted, it holds -1, 0 and 1.
    x = torch.randn(9, 64)
    found = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x.numpy()})[0]
    np.testing.assert_allclose(found, model.apply(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [None, (1, 1, 4)])
def test_it_needs_images(shape):
    with pytest.raises(InputError, match="needs images"):
        FastCNN(Inputs(numbered("x", 4), "pixels", shape), CLASSES)
