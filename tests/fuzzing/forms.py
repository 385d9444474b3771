"""The statements that programs are made of, by family.

`{a|b}` is a random choice, and `$name` is a hole that `holes.Holes` fills. A form is an expression, which is given a
name, or statements. `bound => expression` marks a result that may be inexact: see `bounds`. NumPy tries each form as it
is added, and most that raise are dropped, so a form need not suit every dtype or shape.

All others must be exact on any data. So floats are summed as small whole numbers (`$w`), and `+ 0` follows an
operation that may choose either zero.
"""

_EXTREME = "np.{maximum|minimum|fmax|fmin}"
_OVER = "$axes, keepdims=$keep"
_TOTAL = "np.{add|add|maximum|minimum}"
_BINS = "{1|2|3|7|40|300|5000}"

KERNELS = {
    "maps": [
        "$x {+|-|*} $y",
        "$y {+|-|*} $x",
        "$x * $y % 7",
        "($x + $x) // 3 % 5",
        f"{_EXTREME}($x, $y) + 0",
        "np.where($m, $x, $y)",
        "np.where($x > $y, $y, $x)",
        "$x + np.arange($last).astype($own) % 3",
        "$x[..., None] + np.ones({2|3|9}, $own)",
    ],
    "views": ["$x.transpose($permutation)", "$x.reshape($reshaped)", "$t"],
    "writes": ["$t = $for_t", "$t {+|-|*}= $for_t", "$x[$m] = {0|1|3}"],
    "reductions": [
        f"$w.sum({_OVER})",
        "$w - $w.sum($axes, keepdims=True) % 7",
        f"$x.{{min|max}}({_OVER}) + 0",
        "$x + ($x.{min|max}($axes, keepdims=True) + 0)",
        f"$m.{{any|all|sum}}({_OVER})",
        "$x.{argmin|argmax}({None|$axis}, keepdims=$keep)",
    ],
    "moves": ["np.concatenate([$x + $y, $x], $axis)", "$x[$lead$i]"],
    "scans": [
        "$w.cumsum({None|$axis|$axis})",
        "np.flip(np.flip($w, $axis).cumsum($axis), $axis)",
        "np.{maximum|minimum}.accumulate($x, $axis) + 0",
        "np.logical_xor.accumulate($m, $axis)",
        "np.cumprod(np.where($m, 1, -1).astype($own), $axis)",
    ],
    "filters": ["$x[$m]", "$w[$m].sum()", "$x[$m] * $b[$m]", "$x[$lead$along]", "np.flatnonzero($m)", "$x[$m] += 1"],
    "scatters": [
        "$x[$lead$i] {=|=|+=} $for_i",
        f"np.histogram($w, {_BINS}, (0, 4))[0]",
        f"np.add.reduceat($w, np.arange(0, $n, {_BINS}), $axis)",
        f"$x[...] = $w; {_TOTAL}.at($x, ($index_lead$i,), $whole_for_i)",
        f"np.bincount($bins.ravel(){{|, $w.ravel()}}, minlength={_BINS})",
    ],
    "graphs": [
        f"$new = {{np.zeros_like($w)|$w.copy()}}; {_TOTAL}.at($new, $dst, ($message) % 7)",
        f"$x[...] = $w; {_TOTAL}.at($x, $dst, ($message) % 7)",
        f"$new = np.zeros_like($w); np.add.at($new, $dst, ($message) % 7); $new2 = $w.copy(); "
        f"{_TOTAL}.at($new2, {{$dst|$src}}, ($new[$dst] + ($message2)) % 7)",
    ],
    "operators": [
        "onepass.{reduce|scan}(compose, (1, 0), ($integers * 2 + 1, $integers), $short)[{0|1}].copy()",
        "onepass.scan(segmented_maximum, (0, False), ($w, $m), $short, reverse=$keep)[0].copy()",
        "onepass.{reduce|scan}({latest|np.maximum}, 0, $w, $short).copy()",
        "onepass.scatter(np.add, 0, $w, $dst, $w[$src]).copy()",
        "onepass.scatter(total_and_highest, (0, 0), ($w, $w), $dst, ($w[$src], $w[$dst]))[{0|1}].copy()",
        "onepass.fold(smooth, $start, $floats, $short)[{0|1}].copy()",
        "onepass.fold(delay, ($start, $start + 1), $floats, $short)[1].copy()",
    ],
}
"""Enough to reach every kind of node, with real dtypes and nothing that a GPU would round differently."""

FORMS = {
    **KERNELS,
    "arithmetic": [
        "$x $operator $y",
        "$y $operator $x",
        "$any $operator {$any|$s}",
        "$x $comparison $y",
        "np.$binary({$x, $y|$y, $x}{||, dtype=$safe|, order=$order})",
        "np.$unary({$x|$x|$any})",
        "{-|+|~}$x",
        "ulps(2) => abs($x)",
        "$x ** 2",
        "np.divmod($x, $y)[{0|1}]",
        "np.copysign($x, np.where($y == $y, $y, 1))",
        "np.signbit($x) & ($x == $x)",
        f"ulps(0) => {_EXTREME}($x, $y)",
        "ulps(0) => {np.clip($x, |$x.clip(}{$y|$s|None}, {$z|3})",
        "np.round($x{|, 1|, -1|, 3})",
        "np.{add|subtract|multiply|less}.outer($x, $small)",
        "$x * ($s {+|-|*|/} $s2)",
    ],
    "casts": [
        "representable($x) => $x.astype($dtype{||, order=$order|, copy=False})",
        "representable($any) => np.{array|asarray|ascontiguousarray|asfortranarray}($any, $dtype)",
        "{$x.copy(|np.copy($x, |np.array($x, order=|$x.flatten(|$x.ravel(}$order)",
        "np.{asarray|asanyarray|ascontiguousarray|asfortranarray|array|copy}($any)",
        "np.{zeros|ones}_like($x{|, $dtype|, order=$order})",
        "np.full_like($x, {0|3|True})",
        "np.full($shape, $s{|, order='F'})",
        "np.{zeros|ones}($shape, $dtype{|, 'F'})",
    ],
    "math": [
        "ulps() => np.$math({$x|$x|$any})",
        "ulps() => np.{arctan2|hypot|power|float_power}({$x, $y|$y, $x})",
        "ulps() => $x ** {$y|$s|0|1|3|4|-1|-2|0.5|1.5}",
        "cancelling($x, $b) => np.{logaddexp|logaddexp2}($x, $b)",
        "ulps() => np.angle($x)",
    ],
    "sums": [
        f"summed($x) => np.{{sum|sum|mean|nansum|nanmean}}($x, {_OVER})",
        "summed($x) => $x.{sum|mean}($axes, where=$mask)",
        "summed($x) => np.{cumsum|nancumsum}($x, {None|$axis})",
        "summed($x) => np.trace($x, {0|1|-1})",
        "summed($x) => np.linalg.norm($x, {None|1|2|np.inf}, $axis, $keep)",
        "summed($x, $fresh) => np.{vecdot($x, $fresh, axis=$axis)|vdot($x, $fresh)}",
        "summed($x) => np.trapezoid($x, axis=$axis)",
        "multiplied($x) => np.{prod|nanprod|cumprod|nancumprod}($x, {None|$axis})",
        f"spread($x, 1) => np.{{std|nanstd}}($x, {_OVER}{{|, ddof=1}})",
        f"spread($x, 2) => np.{{var|nanvar}}($x, {_OVER}{{|, ddof=1}})",
        f"ulps(0) => np.{{max|min|nanmax|nanmin|ptp}}($x, {_OVER})",
        f"$w.mean({_OVER})",
        "np.average($w, $axis, $whole_b + 1)",
        "$w.sum($axes, {'f8'|'c16'|None}, initial={0|2}, where={True|$mask})",
        "$x.{max|min}($axes, initial={0|2}, where={True|$mask}) + 0",
        "np.{logical_and|logical_or|logical_xor|bitwise_and|bitwise_or|bitwise_xor}.{reduce|accumulate}($x, $axis)",
        f"np.{{count_nonzero|any|all}}($x, {_OVER})",
        "np.{nanargmax|nanargmin}($x, {None|$axis})",
        "np.{sum|max}($w, $axis, out=$w.sum($axis))",
        "$x[...] = $w; np.{cumsum|maximum.accumulate}($x, $axis, out={$x|$x[::-1]})",
    ],
    "aliases": [
        "$any",
        "$x[$key]",
        "$x[$key]",
        "$x.{T|mT|real|imag|ravel()|squeeze()|conj()|view()|reshape(-1)}",
        "$x.reshape($reshaped, order={'C'|'F'|'A'})",
        "np.{swapaxes|moveaxis|rollaxis}($x, $axis, $axis2)",
        "np.{flip|expand_dims}($x, $axis)",
        "np.{fliplr|flipud|rot90|atleast_1d|atleast_2d|atleast_3d|squeeze}($x)",
        "np.diagonal($x, {0|1|-1}, $axis, $axis2)",
        "np.broadcast_to($x, ({1|2|5}, *$x.shape))",
        "np.lib.stride_tricks.sliding_window_view($x, {1|2|3|5}, $axis)",
        "np.array_split($x, {2|3}, $axis)[{0|-1}]",
    ],
    "mutation": [
        "$t = $for_t",
        "$t $operator= $for_t",
        "$x $operator= $y",
        "$x[$lead1:] {=|+=|-=} $x[$lead:-1]",
        "$x[$lead:-1] {=|+=|*=} $x[$lead1:]",
        "$x[...] {=|+=} {np.flip($x, $axis)|$x.T|$x[$lead:1]}",
        "$x[$lead0], $x[$lead-1] = $x[$lead-1]{|.copy()}, $x[$lead0]{|.copy()}",
        "$x[$lead$row] = $x[$lead$row - 1] {+|*} {$s|$x[$lead$row]}",
        "np.$binary($x, $y, out={$x|$b}{|, where=$mask})",
        "np.$unary($x, out={$x|$b}{|, where=$mask})",
        "np.copyto($x, $for_x{|, where=$mask})",
        "$x.fill($s)",
        "$x[$m] {=|+=|*=} $s",
        "$x.{real|imag} = $w",
    ],
    "arranging": [
        "np.{concatenate|stack}([$x, $b{|, $x}], $axis)",
        "np.{hstack|vstack|dstack|column_stack}(($x, $b))",
        "np.append($x, $b{|, $axis})",
        "np.pad($x, {1|2|(0, 3)|(2, 1)}{|, 'edge'|, 'wrap'|, 'reflect'|, 'symmetric'|, constant_values=3})",
        "np.roll($x, {1|-1|2|-7|40}{|, $axis|, $axis})",
        "np.tile($x, {2|(2, 1)|(1, 3)})",
        "np.repeat($x, {1|2|3}{|, $axis})",
        "np.fft.{fftshift|ifftshift}($x{|, $axis})",
        "np.diff($x, {1|1|2}, $axis{||, prepend=0})",
        "np.gradient($x{|, 0.5}, axis=$axis{|, edge_order=2})",
        "np.{tril|triu|diag}($x, {0|1|-2})",
        "np.{outer|kron}($x, $small)",
        "np.cross($x, $b)",
        "np.meshgrid($x, $small, indexing={'xy'|'ij'})[{0|1}]",
        "$x + np.{eye|tri}($last, k={0|1|-1}, dtype=$dtype)[-1]",
        "$x * np.linspace({0|-1.5|$s}, {1|7}, $last{|, endpoint=False})",
        "np.indices($shape)[$axis] + $x",
    ],
    "lookups": [
        "np.take($x, $i{|, $axis})",
        "np.take($x, $i, $axis, mode={'wrap'|'clip'}) if $x.size else $x",  # NumPy hangs on wrapping around nothing.
        "np.take_along_axis($x, $places, $axis)",
        "$x[$fancy]",
        "$small[$bins % 3]",
        "np.choose($bins % 3, [$x, $y, $z])",
        "np.select([$m, $mask], [$x, $y], {0|2})",
        "np.searchsorted($table, $x{|, 'right'})",
        "np.digitize($x, $table{|[::-1]}{|, right=True})",
        "np.interp($w, [0, 1, 3, 7], [2.0, 0.5, -4, 1])",
        "np.polyval({[2, -1, 3]|$small}, $x)",
        "np.asarray(np.{isclose|allclose|array_equal}($x, $y))",
        "np.{nan_to_num|isposinf|isneginf|isreal|iscomplex}($x)",
    ],
    "selections": [
        "$x[$m] {=|+=} $for_x_array[$m]",
        "$x[$m] = $x[$m]{| * 2|[::-1]}",
        "$x[$m].{size|shape[0]} + $x",
        "$x[$m].{max|min}({|initial=1}) + 0",
        "$w[$m].{mean|cumsum|argmax}()",
        "np.{nonzero|where}({$m|$x})[{0|-1}]",
        "np.argwhere($m)",
        "np.extract($m, $x)",
        "np.compress($along, $x, $axis)",
        "$x[np.nonzero($m)]",
    ],
    "bins": [
        "$x[$fancy] {=|+=} {0|2|$s}",
        "np.put($x, $i, {1|$s})",
        "np.put_along_axis($x, $places, {2|$for_x_array}, $axis)",
        "np.{bitwise_or|bitwise_xor|logical_or}.at($x, ($index_lead$i,), $for_i)",
        f"{_TOTAL}.reduceat($w, {{np.sort($i % $n)|$i % $n}}, $axis)",
        f"np.histogram($x, {_BINS}{{|, (0, 4)|, (-1.5, 2.2)}}{{|, weights=$whole_b}})[{{0|0|1}}]",
        "np.histogram($x, $table)[0]",
        "np.histogram2d($x.ravel(), $b.ravel(), {2|(3, 5)}{|, [(0, 4), (-1, 3)]})[0]",
        "summed($x) => np.bincount($bins.ravel(), $x.ravel())",
    ],
    "library": [
        "np.{sort|argsort}($x, $axis, kind='stable')",
        "$x.sort($axis)",
        "np.unique($w)",
        "$w @ $w.mT",
        "np.einsum('...i->...', $w)",
        "$x * {float|int|bool}($w.sum())",
        "$x[: int($m.sum())]",
    ],
}

ERRORS = [
    "$x[$lead$stray]",
    "$x[$lead$stray] = 1",
    "np.add.at($x, ($index_lead$stray,), True)",
    "np.bincount($stray)",
    "$x[$lead$stray][:0]",
    "$x[$lead$n]",
    "$x + np.ones($last + 1)",
    "$x.sum($x.ndim)",
    "$x.reshape($x.size + 1)",
    "$x[:0].max()",
    "$integers ** ($integers - 1)",
    "assert $condition",
]
"""These raise, at least on some data."""

MESSAGES = [
    "$w[$src]",
    "$w[$src] * $weights",
    "$w[$src] + $edge",
    "$w[$src] * $w[$dst]",
    "$w[$src] + $edge{[::-1]|.cumsum(0)|.max(0)|[:, ::-1]|.T}",
    "$edge[$src % $edges] + $w[-1]",
    "$edge + np.arange($edges).reshape($column).astype('i1')",
    "np.where($src.reshape($column) > 0, $w[$src], $edge.max(0))",
    "np.concatenate([$edge[1:], $w[$src][:1]])",
    "$edge + ($w[$src] * $edge).sum(-1, keepdims=True)",
    "$w[$src] + $edge.argmax(-1, keepdims=True)",
    "np.roll($w[$src], 1, -1)",
    "$w[$src].cumsum(-1)",
    "$edge + $w[$src, $dst % 2][:, None]",
    "$edge + $w[$src].sum(1)",
    "$w[:, $src]",
]
"""Values on the edges of a graph whose vertices are the rows of `$x`. Some suit only a square shape."""

CONDITIONS = ["$m.sum() % 2", "$m.{any|all}()", "$w.max() > 1", "$s > 1", "$x.ravel()[0] > $s", "$row % 2"]

WORDS = {
    "operator": "+ + - - * * / / // % & | ^ << >>",
    "comparison": "< <= > >= == !=",
    "binary": "add subtract multiply divide floor_divide remainder fmod gcd lcm heaviside nextafter left_shift "
    "right_shift bitwise_and bitwise_xor logical_and logical_or logical_xor less greater_equal equal not_equal",
    "unary": "negative positive square reciprocal floor ceil trunc rint fabs isnan isinf isfinite invert logical_not "
    "conjugate bitwise_count deg2rad rad2deg",
    "math": "sqrt sign exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh "
    "arccosh arctanh cbrt",
    "order": "'C' 'F' 'A' 'K'",
    "keep": "True False",
}
"""Holes that are one of a few words."""
