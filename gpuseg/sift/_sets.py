"""Checks of the records that come in, one or a batch or a list, and how pairs of them are cut into chunks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from gpuseg._core.chunks import join_padded
from gpuseg._core.inputs import LARGEST_VALUE, check_mask, check_same_device, check_tensor
from gpuseg._core.memory import chunk_groups
from gpuseg.sift._keypoints import Keypoints

Record = TypeVar("Record", bound=tuple)
KeypointSets = Keypoints | Sequence[Keypoints]
# Takes two batches of equal length. Returns (B, M, ...) tables, the last of them `valid`, and (B, ...) other results.
PairStage = Callable[[Keypoints, Keypoints], tuple[Sequence[Tensor], Sequence[Tensor]]]


def is_list(value: object) -> bool:
    """Tell a list or plain tuple of records from one record, which is a tuple too."""
    return isinstance(value, list | tuple) and not hasattr(value, "_fields")


def take(record: Record, index: Any) -> Record:
    """Index the first axis of every field."""
    return type(record)(*(field[index] for field in record))


def join_records(records: Sequence[Record]) -> Record:
    return type(records[0])(*map(join_padded, zip(*records, strict=True)))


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
            return cleaned(self.name, join_records([self.stacks[item] for item in items]))
        if self.single:
            one = cleaned(self.name, self.stacks[0])
            return Keypoints(*(field.expand(len(items), *field.shape[1:]) for field in one))
        index = torch.tensor(items, dtype=torch.int64, device=self.stacks[0].valid.device)
        return cleaned(self.name, take(self.stacks[0], index))


def check_alike(name: str, keypoints: Keypoints, other_name: str, other: Keypoints) -> None:
    check_same_device(name, keypoints.valid, other_name, other.valid)
    if (width := keypoints.descriptors.shape[2]) != (expected := other.descriptors.shape[2]):
        raise ValueError(f"{name} has descriptors of {width} values and {other_name} of {expected}; they must agree")


class Pairs:
    """Two arguments whose items go together in order. Either may be one image, which goes with all of the other."""

    def __init__(self, a: KeypointSets, b: KeypointSets, *, described: bool = True) -> None:
        self.a, self.b = Sets("a", a, described=described), Sets("b", b, described=described)
        self.count = len(self.b if self.a.single else self.a)
        self.is_list, self.single = self.a.is_list or self.b.is_list, self.a.single and self.b.single
        if not self.b.single and len(self.b) != self.count:
            raise ValueError(
                f"a has {len(self.a)} images and b has {len(self.b)}; pass as many of each, "
                "or on one side a single image without a batch axis"
            )
        if self.a.stacks and self.b.stacks:
            check_alike("b", self.b.stacks[0], "a", self.a.stacks[0])

    def map(
        self, stage: PairStage, record: Callable[..., Record], *, bytes_per_keypoint: int, bytes_per_pair: int = 0
    ) -> Any:
        """Run `stage` on every chunk, and return `record(*tables, *others)` in the form that came in."""
        chunks = self._chunks(bytes_per_keypoint, bytes_per_pair)
        parts = [(items, *stage(self.a.select(items), self.b.select(items))) for items in chunks]
        if not self.is_list:
            tables = map(join_padded, zip(*(part[1] for part in parts), strict=True))
            others = map(torch.cat, zip(*(part[2] for part in parts), strict=True))
            return record(*(field[0] if self.single else field for field in (*tables, *others)))
        results = {}
        for items, padded, rest in parts:
            for row, (item, length) in enumerate(zip(items, padded[-1].sum(1).tolist(), strict=True)):
                own = [table[row, :length] for table in padded] + [field[row] for field in rest]
                results[item] = record(*(field.clone() for field in own))
        return [results[item] for item in range(self.count)]

    def _chunks(self, bytes_per_keypoint: int, bytes_per_pair: int) -> Iterator[list[int]]:
        if not self.count:
            yield from [] if self.is_list else [[]]  # an empty batch runs too, for the shapes of its result
            return
        per_row = 2 * bytes_per_keypoint  # a keypoint on each side
        rows: dict[int, tuple[int, ...]] = {
            item: (max(self.a.length(item), self.b.length(item), 1) + bytes_per_pair // per_row,)
            for item in range(self.count)
        }
        yield from chunk_groups(self.a.stacks[0].valid.device, per_row, rows)
