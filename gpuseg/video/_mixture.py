"""Background subtraction with a mixture of Gaussians at every pixel."""

import torch
from torch import Tensor

from gpuseg._core.parameters import check_flag, check_integer, check_positive
from gpuseg.ops import background
from gpuseg.video import _survey
from gpuseg.video._model import BackgroundModel, Shapes, State

LEAST = 4.0


class MixtureBackground(BackgroundModel):
    """Finds what a mixture of Gaussians at each pixel does not explain (Stauffer and Grimson 1999)."""

    def __init__(
        self,
        learning_rate: float = 0.003,
        *,
        n_components: int = 4,
        low: float = 3.0,
        high: float = 6.0,
        reject_shadows: bool = True,
        radius: int | None = None,
    ) -> None:
        self.n_components = check_integer("n_components", n_components, minimum=2, maximum=6)
        super().__init__(learning_rate, radius)
        self.low = check_positive("low", low)
        self.high = check_positive("high", high)
        self.reject_shadows = check_flag("reject_shadows", reject_shadows)

    def _shapes(self, channels: int, streams: int, height: int, width: int) -> Shapes:
        step, others, pixels = _survey.spacing(height, width), self.n_components - 1, (streams, height, width)
        return {
            "picture": (channels, *pixels),
            "variance": pixels,
            "weights": (others, *pixels),
            "means": (channels, others, *pixels),
            "variances": (others, *pixels),
            "noise": (streams,),
            "samples": (channels, streams, -(-height // step), -(-width // step)),
        }

    def _start(self, state: State, frame: Tensor) -> None:
        step = _survey.spacing(*frame.shape[2:])
        state["picture"].copy_(frame)
        state["variance"].fill_(LEAST * LEAST * background.NEW_VARIANCE)
        state["samples"].copy_(frame[..., ::step, ::step])

    def _step(self, state: State, frame: Tensor) -> Tensor:
        height, width = frame.shape[2:]
        step = _survey.spacing(height, width)
        samples, scene = frame[..., ::step, ::step].contiguous(), state["picture"][..., ::step, ::step].contiguous()
        noise = state["noise"]
        gain = _survey.light_gain(samples, scene, noise.clamp(min=LEAST) * _survey.CHANGE)
        ceiling = torch.full_like(noise, 255).masked_fill_(samples.amax((0, 2, 3)) > 255, torch.inf)
        scene, previous = (
            torch.minimum(x * gain[..., None, None], ceiling[:, None, None]) for x in (scene, state["samples"])
        )
        seen = _survey.noise_level(samples, previous)
        noise.copy_(seen if self.frames_seen == 1 else noise + (torch.minimum(seen, 2 * noise + LEAST) - noise) * 0.2)
        deviation = (noise).clamp(min=LEAST)
        ghost, paused = _survey.still_regions(samples, previous, scene, deviation * _survey.CHANGE)
        state["samples"].copy_(samples)
        rate = torch.full_like(samples[0], self._warm_rate())
        rate.masked_fill_(paused, self.learning_rate * _survey.HOLD)
        rate.masked_fill_(ghost, max(self._warm_rate(), _survey.GHOST_RATE))
        darkest = torch.full_like(rate, _survey.FAINT if self.reject_shadows else 2)
        if self.reject_shadows:
            darkest.masked_fill_(_survey.shadow_regions(samples, scene, deviation), _survey.DARKEST)
        return background.mixture_step_(
            frame,
            background.Mixtures(*(state[name] for name in background.Mixtures._fields)),
            gain,
            ceiling,
            deviation * deviation,
            _survey.spread(rate, height, width),
            _survey.spread(darkest, height, width),
            self.low,
            self.high,
        )
