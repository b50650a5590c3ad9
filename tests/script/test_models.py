"""Networks in files, and BrainScript's ways to load, clone and edit them."""

import itertools

import numpy as np
import pytest
from script.networks import brainscript, configured, frames, function, matrix, parameter_shapes, run

import cntk
from cntk.script.network import Network

X = frames(3, 2)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = brainscript("""
        x = Input{2} ; labels = Input{2, tag='label'}
        W = Parameter(2, 0, initValueScale=20, learningRateMultiplier=0.5)
        inner = { h = Tanh(W * x) }.h ; z = Exp(inner, tag='output') - LogPrior(labels)
        loss = SquareError(labels, z, tag='criterion')""")
    network.save("models/net.dnn")
    return network


def test_a_model_keeps_what_the_script_said(saved):
    loaded = Network.load("models/net.dnn")
    assert [[x.name for x in group] for group in (loaded.features, loaded.labels, loaded.criteria)] == [
        ["x"],
        ["labels"],
        ["loss"],
    ]
    assert loaded.rate_multipliers == {loaded.nodes["W"]: 0.5}
    assert [(kind, of.name) for kind, _, of in loaded.pending] == [("Mean", "labels")]
    assert (saved.is_new, loaded.is_new) == (True, False)
    np.testing.assert_array_equal(run(loaded, "z", x=X), run(saved, "z", x=X))

    loaded.pending.pop()[1].value = np.float32([0.25, 0.75])
    loaded.save("computed.dnn")
    computed = Network.load("computed.dnn")
    assert not computed.pending
    np.testing.assert_allclose(
        run(computed, "z", x=X), np.exp(run(saved, "inner", x=X)) - np.log([0.25, 0.75]), rtol=1e-5
    )


def test_python_can_change_the_values_of_a_model(saved):
    model = cntk.load_model("models/net.dnn")
    model.parameters[0].value = np.eye(2, dtype=np.float32)
    model.save("changed.dnn")
    loaded = Network.load("changed.dnn")
    assert [x.name for x in loaded.criteria] == ["loss"]
    np.testing.assert_allclose(run(loaded, "inner", x=X), np.tanh(X), rtol=1e-5)


def test_a_graph_that_python_rewired_is_taken_as_it_is(saved):
    model = cntk.load_model("models/net.dnn")
    model.clone("share", {model.parameters[0]: 2 * cntk.constant(np.eye(2, dtype=np.float32))}).save("rewired.dnn")
    np.testing.assert_allclose(run(Network.load("rewired.dnn"), "inner", x=X), np.tanh(2 * X), rtol=1e-5)


def test_scripts_build_on_a_model_from_python(tmp_path):
    x = cntk.sequence.input_variable(2, name="x")
    model = cntk.layers.Dense(2, name="top")(cntk.layers.Recurrence(cntk.layers.LSTM(3))(x))
    model.save(str(tmp_path / "python.dnn"))
    network = brainscript(f"y = 2 * BS.Network.Load('{tmp_path}/python.dnn').top")
    network.save(tmp_path / "again.dnn")
    np.testing.assert_allclose(run(Network.load(tmp_path / "again.dnn"), "y", x=X), 2 * model.eval([X])[0], atol=1e-6)


@pytest.mark.parametrize(("treatment", "learned"), [("learnable", ["a.W", "b.W"]), ("shared", ["W"]), ("constant", [])])
def test_clone_function(saved, treatment, learned):
    network = brainscript(f"""
        m = BS.Network.Load('models/net.dnn')
        f = BS.Network.CloneFunction(m.x, {{ out = m.inner }}, parameters='{treatment}')
        u = Input{{2}} ; a = f(u).out ; b = f(a).out""")
    assert sorted(parameter_shapes(network)) == learned
    w = matrix(saved, "W")
    np.testing.assert_allclose(run(network, "b", u=X), np.tanh(np.tanh(X @ w.T) @ w.T), atol=1e-6)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("BS.Network.Editing.ReplaceLinksToNode(m.inner, m.x)", lambda inner: X),
        ("BS.Network.Editing.ReplaceLinksToNamedNode('inner', -m.inner)", lambda inner: -inner),
        ("node => if node.operation == 'Tanh' then node.inputs[0] else node", np.arctanh),
    ],
)
def test_edit(saved, edit, expected):
    network = configured(f"""BrainScriptNetworkBuilder = ({{
        m = BS.Network.Load("models/net.dnn") ; extra = 3 * m.inner
        edited = BS.Network.Edit(m, {edit}, extra) }}.edited)""")
    np.testing.assert_allclose(run(network, "extra", x=X), 3 * expected(run(saved, "inner", x=X)), atol=1e-4)
    assert [x.name for x in network.criteria] == ["loss"]


TRANSLATOR = """
    inputSequence = Input{3, dynamicAxis=DynamicAxis()} ; labelSequence = Input{3}
    encoder = BS.RNNs.RecurrentLSTMP(4, inputSequence)
    attention = BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook(5, 6, labelSequence, encoder)
    beamSearchReorderHook = Pass(BS.Constants.OnesTensor(1:1))
    decoderHistoryHook = Pass(labelSequence) ; decoderHistoryFromOutput = Hardmax(z)
    reordered(state, layerIndex=0) = {
        h = BS.Loop.Previous(state.h * beamSearchReorderHook) ; c = BS.Loop.Previous(state.c * beamSearchReorderHook) }
    decoder = BS.RNNs.RecurrentLSTMP(4, BS.Loop.Previous(decoderHistoryHook),
        previousHook=reordered, augmentInputHook=attention)
    z = Parameter(3, 0) * decoder.h"""
WORDS = np.eye(3, dtype=np.float32)


@pytest.fixture
def translator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network, random = brainscript(TRANSLATOR), np.random.default_rng(1)
    for x in (x for x in network.nodes.values() if x.is_parameter):
        x.value = random.normal(size=x.shape) * 1.5
    network.save("translator.dnn")
    return network


def decoded(call):
    call = call.format('BS.Network.Load("translator.dnn")')
    network = configured(f"BrainScriptNetworkBuilder = (BS.Seq2Seq.{call})")
    assert [x.name for x in network.outputs] == ["inputsOut", "labelsOut", "decodeOut"]
    return run(network, "decodeOut", inputSequence=WORDS[[2, 0]], labelSequence=WORDS[[0] * 4]).argmax(1).tolist()


def test_decoders_against_a_search_through_all_sentences(translator):
    sentences = np.array(list(itertools.product(range(3), repeat=4)))
    data = {"inputSequence": [WORDS[[2, 0]]] * len(sentences), "labelSequence": list(WORDS[sentences])}
    z = np.reshape(function(translator, "z").eval(data), (-1, 4, 3))
    scores = ((z - np.log(np.exp(z).sum(2, keepdims=True))) * WORDS[sentences]).sum((1, 2))
    (greedy,) = sentences[(z.argmax(2) == sentences).all(1)].tolist()
    best = sentences[scores.argmax()].tolist()
    assert greedy != best
    assert decoded("GreedySequenceDecoderFrom({})") == decoded("BeamSearchSequenceDecoderFrom({}, 1)") == greedy
    assert decoded("BeamSearchSequenceDecoderFrom({}, 9)") == best
