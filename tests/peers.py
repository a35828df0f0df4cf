"""Tests and benchmarks compare with these slow, obvious implementations and outside libraries."""

import itertools

import numpy as np
import torch
from scipy.ndimage import gaussian_filter


@torch.no_grad()
def looped_curves(policy, state, reference, action, order, batch=1):
    """Return the (2,N) probabilities of the paper's Algorithms 1 and 2, one pixel at a time."""
    curves = []
    for start, value in ((0.0, 1.0), (1.0, 0.0)):
        mask, waiting, curve = torch.full(state.shape[1:], start), [], []
        for pixel in order:
            mask.view(-1)[pixel] = value
            waiting.append(state * mask + reference * (1 - mask))
            if len(waiting) == batch or pixel == order[-1]:
                curve += policy(torch.stack(waiting)).softmax(1)[:, action].tolist()
                waiting = []
        curves.append(curve)
    return np.array(curves)


def literal_probe(row, column, shape):
    y, x = np.ogrid[: shape[0], : shape[1]]
    probe = gaussian_filter(((y - row) ** 2 + (x - column) ** 2 <= 1).astype(float), 5)
    return probe / probe.max()


def greydanus_score(q, perturbed, action):
    return 0.5 * ((q - perturbed) ** 2).sum()


def sarfa_score(q, perturbed, action):
    def softmax(values):
        return np.exp(values) / np.exp(values).sum()

    dp = softmax(q)[action] - softmax(perturbed)[action]
    before, after = softmax(np.delete(q, action)), softmax(np.delete(perturbed, action))
    k = 1 / (1 + (before * np.log(before / after)).sum())
    return 2 * dp * k / (dp + k) if dp > 0 else 0.0


@torch.no_grad()
def one_probe_at_a_time(policy, state, action, score, reference=None, stride=5):
    """Return the scores at the probes' centres. Without a reference, a probe blurs."""

    def outputs(image):
        return policy(torch.tensor(image, dtype=torch.float32)[None])[0].double().numpy()

    frames = state.numpy()
    q = outputs(frames)
    other = gaussian_filter(frames, 3, axes=(1, 2)) if reference is None else reference.numpy()
    scores = np.zeros(frames[0, ::stride, ::stride].shape)
    for row, column in np.ndindex(scores.shape):
        probe = literal_probe(stride * row, stride * column, frames.shape[1:])
        scores[row, column] = score(q, outputs(frames * (1 - probe) + other * probe), action)
    return scores


def torchray_rise(policy, state, reference, action, masks):
    from torchray.attribution.rise import rise

    def model(change):
        p = policy(change + reference).softmax(1)
        return torch.log(p / (1 - p))

    saliency = rise(
        model, (state - reference)[None], num_masks=len(masks), filter_masks=masks[:, None]
    )
    return saliency[0, action].numpy() / 0.5


@torch.no_grad()
def stock_lime(policy, state, reference, action, segments, samples, seed):
    from lime.lime_image import LimeImageExplainer

    def classify(images):
        return policy(torch.tensor(images).permute(0, 3, 1, 2).contiguous()).softmax(1).numpy()

    explanation = LimeImageExplainer(random_state=seed).explain_instance(
        state.permute(1, 2, 0).numpy(),
        classify,
        labels=[action],
        top_labels=None,
        hide_color=reference.permute(1, 2, 0).numpy(),
        num_samples=samples,
        segmentation_fn=lambda image: segments,
        random_seed=0,
    )
    weights = dict(explanation.local_exp[action])
    return np.vectorize(weights.get)(segments)


@torch.no_grad()
def captum_occlusion(policy, state, reference, action, window=8, stride=4):
    from captum.attr import Occlusion

    saliency = Occlusion(lambda states: policy(states).log_softmax(1)).attribute(
        state[None],
        sliding_window_shapes=(len(state), window, window),
        strides=(len(state), stride, stride),
        baselines=reference[None],
        target=action,
        perturbations_per_eval=32,
    )
    return saliency[0, 0].numpy()


@torch.no_grad()
def shapley_values(policy, state, reference, action, segments):
    """Return each segment's mean gain in probability, over every order of showing the segments."""
    segments = torch.as_tensor(segments)
    orders = list(itertools.permutations(segments.unique().tolist()))
    values = torch.zeros(segments.shape, dtype=torch.float64)
    for order in orders:
        images = [reference]
        for segment in order:
            images.append(torch.where(segments == segment, state, images[-1]))
        probabilities = [policy(image[None]).softmax(1)[0, action] for image in images]
        for segment, gain in zip(order, torch.stack(probabilities).diff(), strict=True):
            values[segments == segment] += gain
    return values.numpy() / len(orders)


@torch.no_grad()
def captum_kernel_shap(policy, state, reference, action, segments, samples, seed):
    from captum.attr import KernelShap

    torch.manual_seed(seed)
    saliency = KernelShap(lambda states: policy(states).softmax(1)).attribute(
        state[None],
        baselines=reference[None],
        target=action,
        feature_mask=torch.as_tensor(segments)[None, None],
        n_samples=samples,
        perturbations_per_eval=128,
    )
    return saliency[0, 0].numpy()


def log_odds_of(policy, action):
    return lambda states: policy(states).double().softmax(1)[:, action].logit()


def log_probabilities_of(policy):
    return lambda states: policy(states).double().log_softmax(1)


def tracked(state):
    return state[None].clone().requires_grad_()


def captum_gradient(policy, state, reference, action):
    from captum.attr import Saliency

    return Saliency(log_probabilities_of(policy)).attribute(tracked(state), action)[0].mean(0)


def captum_input_x_gradient(policy, state, reference, action):
    from captum.attr import InputXGradient

    odds = log_odds_of(policy, action)
    method = InputXGradient(lambda change: odds(reference + change))
    return method.attribute(tracked(state - reference))[0].mean(0).detach()


def captum_smoothgrad(policy, state, reference, action):
    from captum.attr import NoiseTunnel, Saliency

    torch.manual_seed(0)
    tunnel = NoiseTunnel(Saliency(log_probabilities_of(policy)))
    return tunnel.attribute(tracked(state), nt_samples=50, stdevs=0.15, target=action)[0].mean(0)


def captum_integrated_gradients(policy, state, reference, action):
    from captum.attr import IntegratedGradients

    method = IntegratedGradients(log_odds_of(policy, action))
    return method.attribute(tracked(state), reference[None])[0].mean(0).detach()


def captum_deeplift(policy, state, reference, action):
    from captum.attr import DeepLift

    return DeepLift(policy).attribute(tracked(state), reference[None], action)[0].mean(0).detach()


def captum_gradcam(policy, state, reference, action):
    from captum.attr import LayerAttribution, LayerGradCam

    *_, last = (layer for layer in policy.modules() if isinstance(layer, torch.nn.Conv2d))
    coarse = LayerGradCam(log_probabilities_of(policy), last).attribute(tracked(state), action)
    return LayerAttribution.interpolate(coarse.relu(), state.shape[1:], "bilinear")[0, 0].detach()


CAPTUM = {
    "gradient": captum_gradient,
    "input-x-gradient": captum_input_x_gradient,
    "smoothgrad": captum_smoothgrad,
    "integrated-gradients": captum_integrated_gradients,
}
