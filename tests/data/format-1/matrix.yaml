format: 1
name: Every key
threads: 1
x-small: &small {size: [24, 24], pad: 2}
axes:
  dtype: [uint8, float32]
  shape:
    - *small
    - {<<: *small, size: [64, 64]}
exclude:
  - {device: cpu, dtype: uint8, size: [64, 64]}
label: "{dtype} {size[0]} pad={pad}"
files: [helper.txt]
requires: [numpy]
env: {FILL: "1"}
tolerance: {rtol: 1e-3, uint8: {atol: 1}}
setup: |
  import os
  import numpy as np
  x = torch.full(size, int(os.environ["FILL"]), dtype=getattr(torch, dtype), device=device)
variants:
  pad:
    stmt: y = torch.nn.functional.pad(x, [pad] * 4)
    output: y
    check: assert output.shape[0] == size[0] + 2 * pad
  numpy:
    setup: array = x.numpy()
    stmt: np.pad(array, pad)
    when: dtype == "uint8"
    reference: true
  compiled:
    setup: function = torch.compile(torch.neg)
    stmt: function(x)
    compiled: true
    optional: true
compare:
  - {base: numpy, head: pad, check_outputs: false}
