axes: {kind: [slow_setup, wrong_output]}
setup: |
  import os, time
  if kind == "slow_setup": time.sleep(100)
  def f(): return float(kind == "wrong_output" and "HEAD" in os.environ)
stmt: f()
