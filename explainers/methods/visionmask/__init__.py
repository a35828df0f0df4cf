"""VisionMask, from Zuo et al., "Why the Agent Made that Decision" (arXiv 2411.16120v1)."""

from explainers.methods.visionmask.explainer import PaperVisionMask, ResNetVisionMask, VisionMask

__all__ = ["PaperVisionMask", "ResNetVisionMask", "VisionMask"]
