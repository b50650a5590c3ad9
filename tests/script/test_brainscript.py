"""The language itself: values, laziness, names, includes and errors."""

import numpy as np
import pytest
from script.networks import brainscript, configured, frames, matrix, parameter_shapes, run, value

from cntk.script.brainscript import evaluator
from cntk.script.source import ScriptError, ScriptWarning, Text

VALUES = {
    "1 + 2 * 3 - 4 / 8": 6.5,
    "2 ** 3 * 2 % 5": 1,
    "-2 ** 2": 4,  # a sign binds more tightly than any operator
    "1/0 > 1e300 && !(.5 == 5e-1) || 'a' < \"b\"": True,
    "false && Fail('not evaluated')": False,
    "if 1 > 2 then Fail('no') else 'a' + 'b'": "ab",
    "{ a = b + 1 ; b = 2 c = Fail('unused') }.a": 3,
    "[ x = 1 ; inner = [ x = 2 ; y = x ] ].inner.y": 2,
    "{ f(x, by=2) = x * by ; y = f(3) + f(by=10, 1) }.y": 16,
    "{ f{x} = y => x - y ; y = f{5}(2) }.y": 3,
    "{ by = 7 ; f(x, by=by) = x * by }.f(2)": 14,
    "{ first(a, b) = a }.first(1, Fail('unused'))": 1,
    "{ fib[n:1..60] = if n < 3 then 1 else fib[n-1] + fib[n-2] }.fib[60]": 1548008755920,
    "{ sum(n) = if n == 0 then 0 else n + sum(n - 1) }.sum(300)": 45150,
    "array[2..4](i => i * i)[3]": 9,
    "Length(1:2:3) + Length([||]) + Length([|7|]) + Length('four')": 8,
    "((1:2:3) << 1)[0]": 2,
    "((x => x + 1) >> (x => x * 10))(1)": 20,
    "Sequential((x => x + 1) : (x => x * 10))(1)": 20,
    "LayerStack{3, i => x => 10 * x + i + 1}(0)": 123,
    "Parallel((x => x + 1) : (x => x * 3), both => both[0] * both[1])(2)": 18,
    "MergeBinary((x => x + 1) : (x => x * 3), Max)(9, 2)": 10,
    "({ a = 1 ; b = 2 } with { b = 3 }).b": 3,
    "1 /* 2 */ + // 3\n 4 # 5": 5,
    "Format(3.14159, '.2') + Format(7, '03') + Format(1:2, '')": "3.14007(1 : 2)",
    "Replace(Substr('a-b-c', -3, -1), '-', Chr(43))": "b+c",
    "Mod(-7, 3) + IntDiv(-7, 2) * 10 + Fac(5) + Sign(-3) + Min(1, 2)": 89,
    "_ForceResizeArray(4, 1:2)[3] + Length(_ConcatArrays(1, Repeat(3, 0)))": 6,
    "BS.Constants.IsNone(None) && IsArray(1:2) && IsDouble(1) && !IsBool(1)": True,
    "(ParameterTensor{5:0} * Input{3:2}).dims[1] + DenseLayer{7}(Input{3}).dim": 9,
}


@pytest.mark.parametrize(("expression", "expected"), VALUES.items())
def test_values(expression, expected):
    with evaluator.deep_recursion():
        assert value(expression) == expected


MISTAKES = {
    "\ny = Tan_h(x)": "net.bs:2:5: 'Tan_h' is not defined. Did you mean 'Tanh'?\n    y = Tan_h(x)\n        ^",
    "y = DenseLayer{2, activaton=Tanh}": "1:20: DenseLayer has no option 'activaton'. Did you mean 'activation'?",
    "y = BS.Loop.IsFirts": "1:14: 'IsFirts' is not defined. Did you mean 'IsFirst'?",
    "y = Plus(1)": "Plus takes 2 arguments without names (_, y), not 1",
    "y = Input{2, tag='lable'}": "Did you mean 'label'?",
    "y = Parameter(1, 2, init='glorot')": "Did you mean 'glorotNormal'?",
    "y = Input{2.5}": "1:12: expected a whole number, not 2.5",
    "y = Tanh('a')": "1:11: expected a node, not a string",
    "y = 'a' * 2": "1:10: '*' cannot be applied to a string and a number",
    "y = (1:2)[2]": "the index 2 is outside the array's range 0..1",
    "y = (1 + 2": "2:1: unexpected '}'; expected ')'",
    "y = 'open": "1:6: this quote is never closed",
    "y = 1 ; y = 2": "1:10: 'y' is already defined, at net.bs:1:2",
    "a = b ; b = a": "is defined in terms of itself",
    "h = Tanh(Input{2} + h)": "depends on itself without a PastValue or FutureValue",
    "y = Parameter(2, 3) * Input{4}": "1:22: cannot build the Times node 'y' of [2 x 3] and [4]",
    "h = Input{2} + Parameter(2, 3) * PastValue(0, h)": "cannot build the Times node",
    "y = Exp(Parameter(2, 0))": "cannot be inferred from its use",
    "y = TimeReverse(Input{2})": "TimeReverse nodes are not supported",
    "y = BS.Network.Load('absent.dnn')": "absent.dnn",
    "y = 1": "the network computes nothing",
    "f(n) = f(n + 1) ; y = f(0)": "does a recursion not end?",
    "f(x) = Plus(f(x), f(x)) ; y = f(0)": "does a recursion not end?",
    "f(n) = if n == 0 then 1 else f(n - 1) + f(n - 1) ; y = f(99)": "more than 20,000 steps",
    "f(s) = if Length(s) > 0 then f(s + s) else s ; y = f('a')": "at most 1,000,000 characters",
    "a = (1 : a) ; y = Input{a}": "at most 100,000 items",
    "y = array[0..1e9](i => i)": "at most 100,000 items",
    "y = Exp(Parameter(1e6, 1e6))": "at most 4,294,967,296 elements",
    "y = " + "-" * 20000 + "1": "nested too deeply",
}


@pytest.mark.parametrize(("members", "message"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_mistakes(members, message, monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_STEPS", 20_000)
    with pytest.raises(ScriptError) as caught:
        brainscript(members)
    assert message in str(caught.value)


def test_nodes_are_named_after_their_expressions():
    network = brainscript("""
        model = Sequential(DenseLayer{4, activation=ReLU} : LinearLayer{2})
        block(x) = { W = Parameter(2, 0) ; out = Tanh(W * x + 1) }.out
        x = Input{3} ; z = model(x) ; top = block(z)""")
    assert parameter_shapes(network) == {
        "model.arrayOfFunctions[0].arrayOfFunctions[0].W": (4, 3),
        "model.arrayOfFunctions[0].arrayOfFunctions[0].b": (4,),
        "model.arrayOfFunctions[1].W": (2, 4),
        "model.arrayOfFunctions[1].b": (2,),
        "top.W": (2, 2),
    }
    assert {"z", "z.x", "z.x._", "top.out.z", "top.out.z.PlusArgs[0]"} <= set(network.nodes)


def test_groups_keep_their_order_and_join_tags():
    network = brainscript("""
        x = Input{2} ; y = Input{2} ; a = SquareError(y, x) ; b = Exp(a, tag='criterion') ; c = Log(a, tag='eval')
        labelNodes = (y) ; criterionNodes = (c : a) ; outputNodes = (b)""")
    groups = network.features, network.labels, network.criteria, network.evaluations, network.outputs
    assert [[x.name for x in group] for group in groups] == [["x"], ["y"], ["c", "a", "b"], ["c"], ["b"]]


def test_seeds_follow_the_sorted_members_depth_first():
    seeded = brainscript("; ".join(f"w{n} = Exp(Parameter(2, 2, randomSeed={n}))" for n in (1, 2, 3, 4)))
    network = brainscript("""
        b = Parameter(2, 2) * Input{2}
        a = { U = Parameter(2, 2) ; V = Parameter(2, 2) ; W = Parameter(2, 2)
              y = W * (PastValue(2, U * b) + V * b) }.y""")
    for seed, name in enumerate(["a.W", "a.V", "b.TimesArgs[0]", "a.U"], 1):
        np.testing.assert_array_equal(matrix(network, name), matrix(seeded, f"w{seed}._"))


@pytest.mark.parametrize("size", [0, 3])
def test_a_recurrence_refers_to_itself(size):
    network = brainscript(f"""
        x = Input{{2}} ; W = Parameter(3, 0, initValueScale=9) ; U = Parameter(3, 0, initValueScale=9)
        h = Tanh(U * PastValue({size}, h) + W * x)""")
    x, state, expected = frames(4, 2), np.full(3, 0.1), []
    for frame in x:
        state = np.tanh(matrix(network, "U") @ state + matrix(network, "W") @ frame)
        expected.append(state)
    np.testing.assert_allclose(run(network, "h", x=x), expected, atol=1e-6)


def test_a_deep_network_needs_no_deep_stack():
    network = brainscript("z = LayerStack{1500, _ => Tanh}(Input{1})")
    assert len(network.nodes) == 1501


def test_new_makes_nodes_from_the_arguments_around_it():
    network = brainscript("""
        Cut(input, beginIndex, endIndex, axis=1, tag='') = new ComputationNode { operation = 'Slice' ; inputs = input }
        Sum(x) = new ComputationNode [ operation = 'ReduceElements' ; inputs = _AsNodes(x) ; reductionOp = 'Sum' ]
        Back(input, dims) = new ComputationNode {
            operation = 'PastValue' ; inputs = input ; shape = new TensorShape { } ; defaultHiddenActivation = 0 }
        x = Input{3} ; part = Cut(x, 1, 3, tag='output') ; total = Sum(part) + Back(total, 1)""")
    assert run(network, "total", x=[[1, 2, 3], [4, 5, 6]]).tolist() == [[5], [16]]
    assert [x.name for x in network.outputs] == ["part"]


def test_new_takes_the_settings_of_a_window():
    network = brainscript("""
        y = new ComputationNode { operation = 'Pooling' ; inputs = Input{4:2:1} ; pool = 'max'
            kernelShape = new TensorShape { dims = 2:2 } ; strideShape = new TensorShape { dims = 2 }
            dimPadding = new BoolVector { items = false } }""")
    assert run(network, "y", **{"y.inputs": [1, 2, 9, 4, 5, 6, 7, 8]}).tolist() == [[6, 9]]


def test_a_value_without_its_init_is_a_warning():
    with pytest.warns(ScriptWarning, match="1:10: value has no effect"):
        brainscript("y = Exp(Parameter(1, 1, value=3))")


def test_precision_reaches_every_node():
    network = configured("precision = double\nBrainScriptNetworkBuilder = { z = DenseLayer{2}(Input{3}) * 2 }")
    assert {x.dtype for x in network.nodes.values()} == {np.float64}


def test_includes_are_found_beside_the_including_file(tmp_path):
    folder = tmp_path / "réseau"
    folder.mkdir()
    (folder / "a.bs").write_bytes('\ufeff# include "absent.bs"\r\ninclude "b.bs"\r\na = b + 1 // last'.encode())
    (folder / "b.bs").write_text("b = 2\nwrong = nothing")
    text = Text.of("{ include 'réseau\\a.bs' }", folder=tmp_path)
    record = evaluator.evaluate(text).force()
    assert record.members["a"].force() == 3
    with pytest.raises(ScriptError, match=r"b\.bs:2:9: 'nothing' is not defined"):
        record.members["wrong"].force()


def test_runaway_includes_end(tmp_path):
    (tmp_path / "loop.bs").write_text("include 'loop.bs'")
    for depth in range(40):
        (tmp_path / f"{depth}.bs").write_text(f"include '{depth + 1}.bs' " * 2 * (depth < 39))
    for name, message in (("loop", "includes itself"), ("0", "more than 10,000,000 characters")):
        with pytest.raises(ScriptError, match=message):
            evaluator.evaluate(Text.of(f"{{ include '{name}.bs' }}"), [tmp_path])
