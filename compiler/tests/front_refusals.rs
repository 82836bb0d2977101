//! Programs that must be refused, and the words of the refusal.

use cer_compiler::front::elaborate_text;
use cer_compiler::tensor::ranges;

/// The text starts on line 2.
fn refusal(text: &str) -> String {
    let program = elaborate_text("t.cer", &format!("input x: secret[2, 3] in -1 .. 5\n{text}"), &[]);
    program.and_then(|program| ranges(&program)).err().unwrap_or_else(|| panic!("accepted: {text}")).to_string()
}

#[test]
fn a_refusal_shows_the_line_the_calls_and_the_loop_indices() {
    insta::assert_snapshot!(refusal(
        "fn f(v, k) { return log(v + k) }\nlet y = x\nfor i in 0 .. 3 {\n    y = f(x, 3 - i)\n}\noutput z = y"
    ));
}

#[test]
fn bad_expressions() {
    for (expr, words) in [
        ("x + [1, 2]", "do not broadcast"),
        ("x @ x", "lengths 3 and 2"),
        ("x[x > 0]", "`where(mask"),
        ("x[0, x[0, 0]]", "`by 1`"),
        ("x[floor(x)]", "`clip`"),
        ("x[floor(assume(x, 0, 1))]", "outside an axis"),
        ("x[[0, 1], floor(x) % 2]", "a list of indices"),
        ("where(x, 1, 2)", "must be a comparison"),
        ("x // 0", "divides by zero"),
        ("argmax(x, 0)", "`axis=`"),
        ("top_k(x, 4)", "only 3 elements"),
        ("quantile(x, 50)", "0 .. 1"),
        ("histogram(x, 10)", "rising numbers"),
        ("interp(x, [1, 0], [0, 1])", "rising numbers"),
        ("norm(x, 1)", "`axis=1`"),
        ("inv(x)", "square matrix"),
        ("inv(ones([2, 2]))", "not a finite number"),
        ("einsum(\"ij,jk\", x, x)", "length 2 here, and 3 elsewhere"),
        ("einsum(\"i->j\", x[0])", "distinct letters"),
        ("2 ** x", "must be a constant"),
        ("x ** 1e30", "at most"),
        ("x / 0", "divides by zero"),
        ("1 / x", "either sign"),
        ("x ** 0.5", "not negative"),
        ("exp(exp(exp(x)))", "beyond float64"),
        ("x * log(0)", "not a finite number"),
        ("assume(x, 6, 7)", "can never hold"),
        ("assume(x, 1, 0)", "is empty"),
        ("sigmod(x)", "did you mean `sigmoid`"),
        ("X", "did you mean `x`"),
        ("sum(x, axes=0)", "did you mean `axis`"),
        ("sum(x, 2)", "no axis 2"),
        ("sum(x, [0, -2])", "named twice"),
        ("sum(x, x=x)", "given twice"),
        ("rotate(x)", "lacks the argument `k`"),
        ("relu(x, 1)", "too many"),
        ("x[2]", "outside an axis of length 2"),
        ("x[0.5]", "must be an integer"),
        ("x[0, 0, 0]", "too many indices"),
        ("x[::0]", "cannot be zero"),
        ("x[1:1]", "is empty"),
        ("[x, 1]", "differ in shape"),
        ("\"a\"", "is a string"),
        ("reshape(x, [4, -1])", "do not fill"),
        ("reshape(x, [1e15, 1e15, -1])", "do not fill"),
        ("zeros([1e6, 1e6])", "may have"),
        ("pad(x, 1e15)", "may have"),
        ("ones([3000, 3000]) @ ones([3000, 3000])", "operations to compute"),
        ("conv2d(x[none], ones([1, 1, 3, 3]))", "does not fit"),
        ("softmax(x, mask=[[1], [0]])", "every row"),
        ("step(x, 0)", "must be positive"),
        ("approx(sum, x)", "element by element"),
        ("load(\"absent.npy\")", "absent.npy: cannot read"),
        ("x within 0", "must be positive"),
        ("x[:, :2] like x", "has shape"),
        ("x +", "expected a value"),
        ("é ¬", "but found `¬`"),
    ] {
        let said = refusal(&format!("output y = {expr}"));
        assert!(said.contains(words) && said.contains("t.cer:2:"), "{expr}:\n{said}");
    }
}

#[test]
fn bad_statements() {
    for (text, words) in [
        ("", "no output"),
        ("if x { }", "step"),
        ("x = 1", "is an input"),
        ("const c = [x]", "depends on an input"),
        ("const c = 1\nconst c = 2", "already has"),
        ("input x: secret in 0 .. 1", "already an input"),
        ("input z: secret[0] in 0 .. 1", "at least 1"),
        ("input z: secret[2] in [0, 0, 0] .. 1", "does not broadcast"),
        ("input z: secret in 0 .. 1 by -1", "cannot be negative"),
        ("input z: secret in 0 .. 1 by 1\noutput y = z like z", "without `by`"),
        ("if 1 { let a = 1 }\noutput y = a", "not defined"),
        ("if 1 { output y = x }", "top level"),
        ("return x", "in a function"),
        ("fn f() { return x }\noutput y = f()", "pass this as an argument"),
        ("fn f() { return c }\nconst c = 1\noutput y = f()", "above it"),
        ("fn f(v) { return f(v) }\noutput y = f(x)", "no recursion"),
        ("fn f(g) { return g(g) }\noutput y = f(f)", "nested more than"),
        ("fn f(v) { v = 1 }\noutput y = f(x)", "without `return`"),
        ("for i in 0 .. 1e12 { }", "unrolls to more than"),
        ("let l = 1\nfor i in 0 .. 99 { l = [l, l] }", "nested more than"),
        ("let s = \"a\"\nfor i in 0 .. 99 { s = \"{s}{s}\" }", "a string may have"),
    ] {
        let said = refusal(text);
        assert!(said.contains(words), "{text}:\n{said}");
    }
}

#[test]
fn the_deepest_nesting_does_not_overflow_the_stack() {
    let body = format!("{}g(g){}", "sum(1 + 2 * ".repeat(190), ")".repeat(190));
    assert!(refusal(&format!("fn f(g) {{ return {body} }}\noutput y = f(f)")).contains("nested more than"));
}
