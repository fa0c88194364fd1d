"""The Triton backend. Its modules import Triton, so they are loaded only where it is used.

`apply` is two launches. A *plan* kernel has a program per row, which adds the row's boosts and leaves a
bitmask and a note in scratch memory: `plan_resident` from a slot and tables on the device, `plan_streamed`
from a message of the host's. Then `mask_rows` spreads over the whole chip to write the logits. For resident
slots, `advance` is the third launch of a step. `layout.py` says where everything lies.
"""
