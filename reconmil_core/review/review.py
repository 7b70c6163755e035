"""A worklist being gone through: its order, the place in it, and what has been corrected."""

from dataclasses import dataclass
from pathlib import Path

from reconmil_core.review.corrections import Corrections
from reconmil_core.review.entry import WorkItem
from reconmil_core.review.worklist import Order, Worklist, open_worklist


@dataclass
class Review:
    worklist: Worklist
    corrections: Corrections
    labels: dict[str, str]  # the corrected ones, by slide ID
    redrawn: set[str]
    order: Order
    items: list[WorkItem]
    index: int = 0

    @property
    def item(self) -> WorkItem:
        return self.items[self.index]

    def sort(self, order: Order) -> None:
        self.order, self.items, self.index = order, self.worklist.sorted_by(order), 0

    def set_label(self, label: str | None) -> None:
        self.corrections.set_label(self.item, label)
        self.labels.pop(self.item.slide_id, None)
        if label is not None and label != self.item.label:
            self.labels[self.item.slide_id] = label


def read_review(folder: Path) -> Review:
    worklist = open_worklist(folder)
    corrections, order = Corrections(worklist), worklist.orders[0]
    labels, redrawn = corrections.labels(), corrections.slides_with_regions()
    return Review(worklist, corrections, labels, redrawn, order, worklist.sorted_by(order))
