import pytest
import torch
from torch import nn
from torchvision.models.segmentation import deeplabv3_resnet50

from explainers.methods.visionmask import resnet
from explainers.methods.visionmask.layers import Convolution


@pytest.mark.parametrize(("short", "tolerance"), [(False, 1e-5), (True, 0.01)])
@pytest.mark.parametrize(("taps", "rate"), [(1, 1), (3, 1), (3, 4), (3, 12)])
@pytest.mark.parametrize("size", [(11, 11), (12, 12), (13, 5)])
def test_a_convolution_has_torchs_outputs_and_gradients(size, taps, rate, short, tolerance):
    torch.manual_seed(0)
    plain = nn.Conv2d(8, 6, taps, padding=rate * (taps // 2), dilation=rate, bias=False)
    features = torch.randn(2, 8, *size, requires_grad=True)
    direction = torch.randn(2, 6, *size)

    def with_gradients(outputs):
        return outputs, *torch.autograd.grad(outputs.float(), [features, plain.weight], direction)

    with torch.autocast("cpu", torch.bfloat16, enabled=short):
        outputs = Convolution(plain)(features)

    for found, wanted in zip(with_gradients(outputs), with_gradients(plain(features)), strict=True):
        assert (found - wanted).norm() < tolerance * wanted.norm()


def test_the_whole_network_takes_torchvisions_weights_and_gives_its_outputs():
    torch.manual_seed(0)
    theirs = deeplabv3_resnet50(weights_backbone=None, num_classes=2).eval()
    ours = resnet.ResNet50(3, 2, pretrained=False).deeplab.eval()
    ours.load_state_dict(theirs.state_dict())
    images = torch.randn(1, 3, 84, 84)
    with torch.no_grad():
        torch.testing.assert_close(ours(images)["out"], theirs(images)["out"], atol=1e-3, rtol=1e-3)
