"""Background subtraction with a mixture of Gaussians at every pixel."""

import math

import torch
from torch import Tensor

from gpuseg._core.parameters import check_flag, check_integer, check_positive
from gpuseg._core.ranges import ValueRange
from gpuseg.ops.video.background import Conditions, Mixtures, mixture_step_
from gpuseg.video._background import survey
from gpuseg.video._background.model import WHITE, BackgroundModel, Shapes, State, check_thresholds

CHANGE = 3.0  # deviations by which a sample must differ, in some channel, to count as changed
NOISE_RATE = 0.2
MOST_NOISE = 4  # in least deviations, so that a cut or a flash does not pass for noise
OBJECT_RATE = 0.25  # as a share of the learning rate
GHOST_FADING = 0.95  # the haste outlasts a ghost, so that the object which left it is forgotten too
SLOW = 1 / 32  # below this rate, one step of learning stands for two or three frames
STRIDE = (3 + math.sqrt(5)) / 2  # frames a step, on average. It is irrational, so no flicker keeps in time with it.


class MixtureBackground(BackgroundModel):
    """Finds what a mixture of Gaussians at each pixel does not explain (Stauffer and Grimson 1999).

    Call it on (T, C, H, W) or (B, T, C, H, W) frames for bool masks (T, H, W) or (B, T, H, W). A pixel is foreground
    if it is over `low` deviations from every heavy Gaussian, is no shadow, and connects to one past `high`. A
    deviation is at least `min_deviation`, where 1 is white, and at least the measured noise. The model learns more
    slowly under objects and faster under ghosts, and follows changes of the whole view's light at once. `radius`
    sizes the clean-up, and by default follows the frame.
    `value_range` is (black, white); by default each stream takes it from its first frame that is not flat.

    >>> frames = torch.full((30, 3, 48, 64), 0.4)
    >>> frames[10:, 0, 8:24, 10:30] = 1  # a red box arrives, and stays
    >>> model = MixtureBackground()
    >>> model(frames)[[9, 10, 29], 16, 20].tolist()
    [False, True, True]
    >>> model.background()[:, 16, 20]
    tensor([0.4000, 0.4000, 0.4000])
    """

    def __init__(
        self,
        learning_rate: float = 0.003,
        *,
        n_components: int = 3,
        low: float = 2.5,
        high: float = 5.0,
        min_deviation: float = 0.02,
        reject_shadows: bool = True,
        follow_light: bool = True,
        radius: int | None = None,
        value_range: ValueRange = None,
    ) -> None:
        self.n_components = check_integer("n_components", n_components, minimum=2, maximum=8)
        super().__init__(learning_rate, radius, value_range)
        self.low, self.high = check_thresholds(low, high)
        self.min_deviation = check_positive("min_deviation", min_deviation)
        self.reject_shadows = check_flag("reject_shadows", reject_shadows)
        self.follow_light = check_flag("follow_light", follow_light)

    def extra_repr(self) -> str:
        names = "learning_rate n_components low high min_deviation reject_shadows follow_light radius value_range"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names.split())

    def _shapes(self, channels: int, streams: int, height: int, width: int) -> Shapes:
        others = self.n_components - 1
        pixels, cells = (streams, height, width), survey.cell_shape(streams, height, width)
        return {
            "picture": (channels, *pixels),
            "variance": pixels,
            "weights": (others, *pixels),
            "means": (channels, others, *pixels),
            "variances": (others, *pixels),
            "noise": (streams, 1, 1),
            "samples": (channels, *cells),  # of the last frame
            "haste": cells,  # the raised learning rate where a ghost was seen
        }

    def _visible(self, picture: Tensor) -> Tensor:
        return torch.minimum(picture, survey.ceiling(self._state()["samples"]))

    def _start(self, state: State, frame: Tensor) -> None:
        state["picture"].copy_(frame)
        state["variance"].fill_((2 * WHITE * self.min_deviation) ** 2)
        state["samples"].copy_(survey.sampled(frame))

    def _step(self, state: State, frame: Tensor) -> Tensor:
        mixtures = Mixtures(*(state[name] for name in Mixtures._fields))
        return mixture_step_(frame, mixtures, self._conditions(state, frame), self.low, self.high)

    def _conditions(self, state: State, frame: Tensor) -> Conditions:
        """Survey the frame as a whole, and keep what the next survey needs."""
        samples, scene = survey.sampled(frame), survey.sampled(state["picture"])
        spacing = survey.spacing(*frame.shape[2:])
        ceiling, least = survey.ceiling(samples), WHITE * self.min_deviation
        gain = torch.ones_like(samples[..., :1, :1])
        if self.follow_light:
            gain = survey.light_gain(samples, scene, CHANGE * state["noise"].clamp(min=least), ceiling)
        scene, previous = (torch.minimum(before * gain, ceiling) for before in (scene, state["samples"]))
        state["samples"].copy_(samples)

        noise, seen = state["noise"], survey.noise_level(samples, previous).clamp_(max=MOST_NOISE * least)
        noise.add_((seen - noise).mul_(max(NOISE_RATE, 1 / self.frames_seen)))
        deviation = noise.clamp(min=least)

        frames = self._frames_to_learn()
        rate = None
        if frames:
            rate = self._rate(state["haste"], survey.changes(samples, previous, scene, CHANGE * deviation), frames)
        if self.reject_shadows:
            darkest = survey.darkest_shadow(samples, scene, deviation, spacing)
        else:
            darkest = torch.full_like(samples[0], torch.inf)
        return Conditions(gain, ceiling, deviation * deviation, rate, darkest, spacing)

    def _usual_rate(self) -> float:
        """At first, all frames so far count alike."""
        return max(self.learning_rate, 1 / (self.frames_seen + 1))

    def _frames_to_learn(self) -> int:
        """Return how many frames this one is learnt for; 0 if it is only judged."""
        if not self.learning_rate:
            return 0
        if self._usual_rate() > SLOW:
            return 1
        step = math.ceil(self.frames_seen / STRIDE)
        due, last = math.floor(step * STRIDE), math.floor((step - 1) * STRIDE)
        return due - last if due == self.frames_seen else 0

    def _rate(self, haste: Tensor, changes: survey.Changes, frames: int) -> Tensor:
        """Return each cell's rate for a step that stands for `frames`, and bring `haste` up to date."""
        haste.mul_(GHOST_FADING**frames)
        haste.masked_fill_(changes.objects | (haste < self.learning_rate), 0)
        haste.masked_fill_(changes.ghosts | changes.new_scene, survey.ghost_rate(self.learning_rate))
        rate = torch.full_like(haste, self._usual_rate())
        rate.masked_fill_(changes.objects | changes.paused, OBJECT_RATE * self.learning_rate).clamp_(min=haste)
        return rate.mul_(frames) if frames > 1 else rate
