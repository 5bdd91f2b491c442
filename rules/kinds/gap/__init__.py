"""The `gap` kind: how far apart the means of groups lie, among themselves or each from a control group."""
