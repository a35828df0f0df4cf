"""Slow, obvious implementations and outside libraries, which tests and benchmarks compare with."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter


@torch.no_grad()
def looped_curves(policy, state, reference, action, order, batch=1):
    """The paper's Algorithms 1 and 2: (2,N) probabilities, one step for each pixel."""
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
def one_probe_at_a_time(policy, state, action, score):
    """The scores at the probes' centres."""

    def outputs(image):
        return policy(torch.tensor(image, dtype=torch.float32)[None])[0].double().numpy()

    frames = state.numpy()
    q, scores = outputs(frames), np.zeros(frames[0, ::5, ::5].shape)
    for row, column in np.ndindex(scores.shape):
        probe = literal_probe(5 * row, 5 * column, frames.shape[1:])
        blurred = np.stack([gaussian_filter(frame, 3) for frame in frames])
        scores[row, column] = score(q, outputs(frames * (1 - probe) + blurred * probe), action)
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
