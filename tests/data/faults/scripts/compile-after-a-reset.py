# The right answer: three timed rows.
import torch
from torch.utils.benchmark import Timer

x = torch.randn(64)
f = torch.compile(lambda x: x.sin(), backend="aot_eager")
f(x)
Timer("f(x)", globals={"f": f, "x": x}, label="first").blocked_autorange()
g = torch.compile(lambda x: x.cos(), backend="aot_eager")
g(x)
Timer("g(x)", globals={"g": g, "x": x}, label="second, no reset").blocked_autorange()
torch._dynamo.reset()
h = torch.compile(lambda x: x.exp(), backend="aot_eager")
h(x)
Timer("h(x)", globals={"h": h, "x": x}, label="third, after reset").blocked_autorange()
