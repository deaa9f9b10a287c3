"""Ways to look before a run: at the inputs, at the plan, and at a picture of it. None touches the output."""
