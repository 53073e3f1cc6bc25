setup: from torch.backends.cuda import enable_flash_sdp, flash_sdp_enabled
variants:
  flash: {setup: enable_flash_sdp(True), stmt: "assert flash_sdp_enabled(), 'flash ran with flash off'"}
  math: {setup: enable_flash_sdp(False), stmt: "assert not flash_sdp_enabled(), 'math ran with flash on'"}
