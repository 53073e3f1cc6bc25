# Every 20th step waits for the last write and starts the next. Only the head's takes longer than those steps.
setup: |
  import itertools, os, threading, time
  _writers, _steps = [], itertools.count(1)
  def step():
      time.sleep(0.001)
      if next(_steps) % 20 == 0:
          while _writers: _writers.pop().join()
          _writers.append(threading.Thread(target=time.sleep, args=[0.04 if "HEAD" in os.environ else 0.001]))
          _writers[0].start()
      return 1
stmt: step()
