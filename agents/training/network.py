"""The NatureCNN as it is trained, and its weights as they are shipped."""

from typing import Any

import torch
from gymnasium import Space
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import NatureCNN
from torch import Tensor

# Training sees GAIN * (frames - CENTRE), which conditions the first layer better than dim,
# all-positive frames do. The shipped weights have this folded into that layer.
CENTRE, GAIN = 0.2, 4.0

LAYERS = {  # Weights are shipped under CleanRL's names. These are SB3's for the same layers.
    "network.0": "features_extractor.cnn.0",
    "network.2": "features_extractor.cnn.2",
    "network.4": "features_extractor.cnn.4",
    "network.7": "features_extractor.linear.0",
    "actor": "action_net",
    "critic": "value_net",
}


class CentredCNN(NatureCNN):
    """Runs the NatureCNN on centred frames, in the memory layout that is fastest."""

    def __init__(self, observation_space: Space, normalized_image: bool, bfloat16: bool) -> None:
        super().__init__(observation_space, normalized_image=normalized_image)
        self.uses_bfloat16 = bfloat16

    def forward(self, observations: Tensor) -> Tensor:
        frames = observations.to(torch.float32, memory_format=torch.channels_last, copy=True)
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=self.uses_bfloat16):
            return super().forward(frames.mul_(GAIN / 255).sub_(GAIN * CENTRE)).float()


def policy_options(bfloat16: bool) -> dict[str, Any]:
    """Return the arguments that make SB3's `ActorCriticCnnPolicy` the network that we train."""
    return {
        "features_extractor_class": CentredCNN,
        "features_extractor_kwargs": {"bfloat16": bfloat16},
        "net_arch": [],  # SB3 would add two hidden layers to any subclass of NatureCNN.
        "normalize_images": False,
        "optimizer_kwargs": {"eps": 1e-5, "fused": True},
    }


def export_weights(policy: ActorCriticPolicy, temperature: float) -> dict[str, Tensor]:
    """Return a plain NatureCNN's weights for frames in [0,1], with logits over `temperature`."""
    weights = {name: tensor.cpu().clone() for name, tensor in _parameters(policy).items()}
    weights["network.0.weight"] *= GAIN
    weights["network.0.bias"] -= CENTRE * weights["network.0.weight"].sum((1, 2, 3))
    weights["actor.weight"] /= temperature
    weights["actor.bias"] /= temperature
    return weights


def import_weights(
    policy: ActorCriticPolicy, temperature: float, shipped: dict[str, Tensor]
) -> None:
    """Load shipped weights into a policy for more training, undoing `export_weights`."""
    weights = {name: tensor.float().clone() for name, tensor in shipped.items()}
    weights["network.0.bias"] += CENTRE * weights["network.0.weight"].sum((1, 2, 3))
    weights["network.0.weight"] /= GAIN
    weights["actor.weight"] *= temperature
    weights["actor.bias"] *= temperature
    for name, parameter in _parameters(policy).items():
        parameter.copy_(weights[name])


def _parameters(policy: ActorCriticPolicy) -> dict[str, Tensor]:
    """Return the policy's own tensors, under the names that they are shipped with."""
    return {
        f"{ours}.{part}": policy.get_parameter(f"{theirs}.{part}").data
        for ours, theirs in LAYERS.items()
        for part in ("weight", "bias")
    }
