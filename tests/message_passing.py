"""Random programs over the edges of a graph. Their values are small whole numbers, so answers must match exactly."""

import random

import numpy as np
from programs import Program


class MessagePassing(Program):
    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.arguments, self.lines, self.values = {}, [], {}
        self.largest, self.dtype = 10**5, self.rng.choice(["float32", "float64", "int32"])
        self.vertices = self.rng.choice([2, 3, 9, 17, 40])
        self.edges = self.rng.choice([self.vertices, self.vertices, 67, 200])
        self.features = self.rng.choice([(), (3,), (9,), (self.vertices,), (2, 5)])
        ends = [self._end(), self._end()]
        self.ends = [*ends, *ends, *ends, f"{ends[0]}[::-1]", f"({ends[0]} + {ends[1]}) % {self.vertices}"]
        self.on_vertices = [self._argument((self.vertices, *self.features))]
        self.on_edges = [self._argument((self.edges, *self.features))]
        for _ in range(self.rng.randint(1, 4)):
            for _ in range(self.rng.randint(1, 3)):
                self._message()
            self._aggregate()
        results = [self.on_vertices[-1], self.rng.choice(self.on_vertices + self.on_edges)]
        body = "".join(f"    {line}\n" for line in self.lines)
        self.source = f"def program({', '.join(self.arguments)}):\n{body}    return {', '.join(results)}\n"

    def _end(self):
        low, high = self.rng.choice([(0, self.vertices), (-self.vertices, self.vertices), (0, 1), (0, 2)])
        return self._argument((self.edges,), self.rng.choice(["int64", "int32"]), low, high, prefix="i")

    def _keep(self, pool, expression):
        self._let(f"(({expression}) % 7).astype('{self.dtype}')")
        pool.append([*self.values][-1])

    def _message(self):
        vertex, edge, end = map(self.rng.choice, (self.on_vertices[-2:], self.on_edges[-2:], self.ends))
        column = f"[:{', None' * len(self.features)}]"
        forms = [
            f"{vertex}[{end}] + {edge}",
            f"{vertex}[{end}] * {vertex}[{self.rng.choice(self.ends)}]",
            f"{edge}[{end}] + {vertex}[1]",
            f"{edge}[::-1] + {vertex}[{end}]",
            f"{edge}.cumsum(0) + {vertex}[{end}]",
            f"{edge} + np.arange({self.edges}){column}",
            f"np.where(({end} > 0){column}, {vertex}[{end}], {edge}.max(0))",
            f"np.concatenate([{edge}[1:], {vertex}[{end}][:1]])",
        ]
        if self.features:
            forms += [
                f"{edge} + ({vertex}[{end}] * {edge}).sum(-1, keepdims=True)",
                f"{vertex}[{end}] + {edge}.argmax(1, keepdims=True)",
                f"np.roll({vertex}[{end}], 1, -1) + {edge}[:, ::-1]",
                f"{vertex}[{end}].cumsum(1)",
                f"{edge} + {vertex}[{end}, {end} % 2][:, None]",
            ]
        if self.features == (self.edges,):
            forms += [f"{edge}.T + {vertex}[{end}]", f"{edge} + {vertex}[{end}].sum(1)", f"{vertex}[:, {end}]"]
        self._keep(self.on_edges, self.rng.choice(forms))

    def _aggregate(self):
        vertex, edge, end = self.rng.choice(self.on_vertices), self.on_edges[-1], self.rng.choice(self.ends)
        name = f"v{len(self.values)}"
        self.values[name] = np.zeros_like(self.values[vertex])
        start = self.rng.choice([f"np.zeros_like({vertex})", f"{vertex}.copy()", vertex])
        self.lines += [f"{name} = {start}", f"np.{self.rng.choice(['add', 'maximum'])}.at({name}, {end}, {edge})"]
        self._keep(self.on_vertices, self.rng.choice([name, f"{name} + {vertex}", f"{name} + {name}.max(0)"]))
