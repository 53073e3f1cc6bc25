name: Positional encoding
axes: {n: [1]}
stmt: 1 / 0
