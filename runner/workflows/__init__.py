"""The use cases, such as a run, a profile or a bisection, each put together from the layers below."""
