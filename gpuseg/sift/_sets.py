"""Checks of the records that come in, one or a batch or a list."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch

from gpuseg._core.batch import Batch
from gpuseg._core.chunks import join_padded
from gpuseg._core.inputs import LARGEST_VALUE, check_mask, check_same_device, check_tensor
from gpuseg._core.roles import Stack
from gpuseg.sift._keypoints import Keypoints

Record = TypeVar("Record", bound=tuple)
KeypointSets = Keypoints | Sequence[Keypoints]


def is_list(value: object) -> bool:
    """Tell a list or plain tuple of records from one record, which is a tuple too."""
    return isinstance(value, list | tuple) and not hasattr(value, "_fields")


def take(record: Record, index: Any) -> Record:
    """Index the first axis of every field."""
    return type(record)(*(field[index] for field in record))


def check_keypoints(name: str, value: object, *, described: bool = False) -> Keypoints:
    """Check the types and shapes of one record, and return it with a batch axis. Its values are not read."""
    if not isinstance(value, Keypoints):
        raise TypeError(f"{name} must be sift.Keypoints, got {type(value).__name__}; pass sift.extract(images)")
    valid = check_mask(f"{name}.valid", value.valid)
    if valid.ndim not in (1, 2):
        raise ValueError(f"{name}.valid must be (K,) or (B, K), got {tuple(valid.shape)}")
    fields = [check_tensor(f"{name}.{field}", tensor).detach() for field, tensor in value._asdict().items()]
    width = fields[4].shape[-1] if fields[4].ndim else 0
    for field, tensor, rest in zip(value._fields, fields, [(2,), (), (), (), (width,), ()], strict=True):
        if tensor.shape != (expected := (*valid.shape, *rest)):
            raise ValueError(f"{name}.{field} must be {expected} to match {name}.valid, got {tuple(tensor.shape)}")
        check_same_device(f"{name}.{field}", tensor, f"{name}.valid", valid)
    if described and not width:
        raise ValueError(f"{name} has no descriptors; pass the result of sift.extract or sift.describe")
    return take(Keypoints(*fields), None) if valid.ndim == 1 else Keypoints(*fields)


def cleaned(name: str, keypoints: Keypoints) -> Keypoints:
    """Return a batch as new float32 tensors that are zero where not valid. Values that are not finite are refused."""
    valid = keypoints.valid.clone()
    xy, scale, angle, response, descriptors = (
        torch.where(valid if field.ndim == 2 else valid[..., None], field.float(), 0).contiguous()
        for field in keypoints[:-1]
    )
    extremes = [end for field in (xy, scale, angle, descriptors) if field.numel() for end in field.aminmax()]
    if extremes and not (torch.stack(extremes).abs().max() <= LARGEST_VALUE) & ((scale > 0) == valid).all():
        raise ValueError(
            f"{name} must hold finite values and scales above 0; leave other keypoints out through {name}.valid"
        )
    return Keypoints(xy, scale, angle, response, descriptors, valid)


class Sets:
    """The checked keypoints of one image, a batch or a list, which the caller calls `name`."""

    def __init__(self, name: str, value: Any, *, described: bool = False) -> None:
        self.name, self.is_list = name, is_list(value)
        named = {f"{name}[{item}]": one for item, one in enumerate(value)} if self.is_list else {name: value}
        self.stacks = [check_keypoints(label, one, described=described) for label, one in named.items()]
        self.single = not self.is_list and value.valid.ndim == 1
        for (label, one), stack in zip(named.items(), self.stacks, strict=True):
            if self.is_list and one.valid.ndim != 1:
                raise ValueError(f"{label} must be one image's keypoints, got a batch; pass it outside any list")
            check_alike(label, stack, f"{name}[0]", self.stacks[0])

    def __len__(self) -> int:
        return len(self.stacks) if self.is_list else len(self.stacks[0].valid)

    def length(self, item: int) -> int:
        """Return an item's K."""
        return self.stacks[item if self.is_list else 0].valid.shape[1]

    def select(self, items: Sequence[int]) -> Keypoints:
        """Return the items as one clean batch. A single image stands for each of them."""
        if self.is_list:
            fields = zip(*(self.stacks[item] for item in items), strict=True)
            return cleaned(self.name, Keypoints(*map(join_padded, fields)))
        if self.single:
            one = cleaned(self.name, self.stacks[0])
            return Keypoints(*(field.expand(len(items), *field.shape[1:]) for field in one))
        index = torch.tensor(items, dtype=torch.int64, device=self.stacks[0].valid.device)
        return cleaned(self.name, take(self.stacks[0], index))


def check_alike(name: str, keypoints: Keypoints, other_name: str, other: Keypoints) -> None:
    check_same_device(name, keypoints.valid, other_name, other.valid)
    if (width := keypoints.descriptors.shape[2]) != (expected := other.descriptors.shape[2]):
        raise ValueError(f"{name} has descriptors of {width} values and {other_name} of {expected}; they must agree")


def check_pairs(a: KeypointSets, b: KeypointSets, *, described: bool = True) -> tuple[Sets, Sets]:
    """Check two arguments whose items go together in order. One image goes with every item of the other side."""
    first, second = Sets("a", a, described=described), Sets("b", b, described=described)
    if not (first.single or second.single) and len(first) != len(second):
        raise ValueError(
            f"a has {len(first)} images and b has {len(second)}; pass as many of each, "
            "or on one side a single image without a batch axis"
        )
    if first.stacks and second.stacks:
        check_alike("b", second.stacks[0], "a", first.stacks[0])
    return first, second


def keypoint_batch(*sides: Sets, spare_rows: int = 0) -> Batch:
    """Return the batch of sets that go together. An item's "pixels" are the rows of its longest, and `spare_rows`."""
    lead, as_list = min(sides, key=lambda sets: sets.single), any(sets.is_list for sets in sides)
    stacks = []
    for item in range(len(lead) if as_list else 1):
        valid = lead.stacks[item if lead.is_list else 0].valid
        rows = max(1, *(sets.length(item) for sets in sides)) + spare_rows
        stacks.append(Stack(lead.name, valid[:1] if as_list else valid, (rows,), as_list or lead.single, {}))
    return Batch.of_sets(stacks, as_list)
