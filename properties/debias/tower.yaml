tower_steps: 1000
