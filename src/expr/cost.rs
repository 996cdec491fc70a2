//! Bounds the work of an evaluation. The interpreter has no meter, so calls to ours are put into the tree.
//!
//! Most operations give no more than they take. So it is enough to pay for what is read from a variable, for
//! each turn of a loop, and beforehand for the few functions that multiply. A unit is about one byte handled.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use cel::{
    Context, ExecutionError, FunctionContext, IdedExpr,
    common::{
        ast::{CallExpr, Expr, LiteralValue, operators},
        types::{CelBool, CelBytes, CelInt, CelList, CelMap, CelOptional, CelString},
        value::{CowVal, Val},
    },
};

use super::tree;

const UNITS: usize = 4 << 20;
/// For a value or a node, whatever it holds.
const ITEM: usize = 8;
/// The sizes of compiled pattern that are tried in turn, so that a simple one is cheap.
const PATTERN_BYTES: [usize; 3] = [16 << 10, 256 << 10, 4 << 20];

// No source text can spell these names.
const READ: &str = "@read";
const LOOP: &str = "@loop";
const PRICED: &str = "@priced";
const MATCHES: &str = "@matches";
const MULTIPLYING: [&str; 6] = ["format", "indexOf", "join", "lastIndexOf", "replace", "split"];

pub fn meter(node: &mut IdedExpr) {
    if meter_within(node) {
        wrap(node, READ, None);
    }
}

/// Returns whether `node` is a variable or a part of one, which costs nothing until it is used.
fn meter_within(node: &mut IdedExpr) -> bool {
    match &mut node.expr {
        // The interpreter knows a loop by its accumulator, `@result`, which must stay bare.
        Expr::Ident(name) => return !name.starts_with('@'),
        Expr::Select(select) => return meter_within(&mut select.operand) && !select.test,
        Expr::Call(call) if tree::is_lookup(call) => {
            call.args.iter_mut().skip(1).for_each(meter);
            let in_variable = call.args.first_mut().is_some_and(meter_within);
            // An optional lookup copies what it finds.
            if in_variable && call.func_name != operators::INDEX {
                wrap(node, READ, None);
                return false;
            }
            return in_variable;
        }
        Expr::Call(call) if tree::namespaced(call).is_some() => {
            call.args.iter_mut().for_each(meter);
            // Quoting can double a string.
            wrap(node, READ, None);
            return false;
        }
        _ => tree::children_mut(node).into_iter().for_each(meter),
    }
    match &mut node.expr {
        Expr::Comprehension(each) => {
            let turn = i64::try_from(weight(&each.loop_step)).unwrap_or(i64::MAX);
            wrap(&mut each.iter_range, LOOP, Some(LiteralValue::Int(turn.into())));
        }
        Expr::Call(call) if call.func_name == "matches" => redirect(call, MATCHES),
        Expr::Call(call) if MULTIPLYING.contains(&call.func_name.as_str()) => {
            let name = LiteralValue::String(call.func_name.clone().into());
            redirect(call, PRICED);
            call.args.push(unnumbered(Expr::Literal(name)));
        }
        _ => {}
    }
    false
}

fn unnumbered(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn wrap(node: &mut IdedExpr, function: &str, extra: Option<LiteralValue>) {
    let args = [std::mem::take(node)].into_iter().chain(extra.map(Expr::Literal).map(unnumbered)).collect();
    node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}

fn redirect(call: &mut CallExpr, function: &str) {
    call.func_name = function.to_owned();
    call.args.splice(..0, call.target.take().map(|target| *target));
}

fn weight(node: &IdedExpr) -> usize {
    match &node.expr {
        Expr::Literal(literal) => size(literal.to_val().as_ref()),
        _ => ITEM + tree::children(node).into_iter().map(weight).sum::<usize>(),
    }
}

fn size(value: &dyn Val) -> usize {
    ITEM + if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| size(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, value)| size(key.inner()) + size(value.as_ref())).sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, size)
    } else {
        value.downcast_ref::<CelBytes>().map_or(0, |bytes| bytes.inner().len())
    }
}

type Outcome<'c, 'v> = Result<CowVal<'c, 'v>, ExecutionError>;
type Metered = for<'c, 'v> fn(&Budget, &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v>;
type Installed = Box<dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> + Send + Sync>;

/// The units that are left.
#[derive(Clone)]
pub struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub fn new() -> Self {
        Self(Arc::new(AtomicUsize::new(UNITS)))
    }

    pub fn is_spent(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    pub fn install(&self, context: &mut Context) {
        let functions: [(&str, Metered); 4] = [(READ, read), (LOOP, range), (PRICED, priced), (MATCHES, matches)];
        for (name, function) in functions {
            let budget = self.clone();
            let installed: Installed = Box::new(move |call| budget.pay(1).and_then(|()| function(&budget, call)));
            // Fails only on a name that is taken.
            let _ = context.add_function(name, installed);
        }
    }

    fn pay(&self, units: usize) -> Result<(), ExecutionError> {
        self.0.store(self.0.load(Relaxed).saturating_sub(units), Relaxed);
        if self.is_spent() { Err(ExecutionError::InternalError(String::new())) } else { Ok(()) }
    }
}

fn last<'c, 'v>(call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    call.args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)
}

fn text<'a>(value: Option<&'a CowVal>) -> Option<&'a str> {
    value?.downcast_ref::<CelString>().map(|text| text.inner())
}

fn items(value: &dyn Val) -> usize {
    value.as_sizer().map_or(0, |sized| usize::try_from(*sized.size().inner()).unwrap_or_default())
}

fn read<'c, 'v>(budget: &Budget, call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let value = last(call)?;
    budget.pay(size(value.as_ref()))?;
    Ok(value)
}

fn range<'c, 'v>(budget: &Budget, call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let turn = last(call)?.downcast_ref::<CelInt>().and_then(|turn| usize::try_from(*turn.inner()).ok());
    let range = last(call)?;
    budget.pay(items(range.as_ref()).saturating_mul(turn.unwrap_or(usize::MAX)))?;
    let Some(map) = range.downcast_ref::<CelMap>() else {
        return Ok(range);
    };
    // A map's own order is random, and the same facts must give the same value.
    let mut keys: Vec<_> = map.inner().keys().collect();
    keys.sort();
    Ok(CowVal::owned(CelList::from(keys.into_iter().map(|key| key.inner().clone_as_boxed()).collect::<Vec<_>>())))
}

/// Pays for the most that a method can do with its arguments, then calls it.
fn priced<'c, 'v>(budget: &Budget, call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let name = text(Some(&last(call)?)).unwrap_or_default().to_owned();
    let [this, first, second] = [0, 1, 2].map(|index| text(call.args.get(index)).unwrap_or_default());
    let given: usize = call.args.iter().map(|arg| size(arg.as_ref())).sum();
    let more = match name.as_str() {
        "replace" => this.matches(first).count().saturating_mul(second.len()),
        "split" => this.matches(first).count().saturating_mul(ITEM),
        "join" => call.args.first().map_or(0, |list| items(list.as_ref())).saturating_mul(first.len()),
        // Hex doubles a string, and a number can take some hundreds of digits.
        "format" => given.saturating_mul(2).saturating_add(this.matches('%').count().saturating_mul(512)),
        _ => this.len().saturating_mul(first.len()) / ITEM,
    };
    budget.pay(given.saturating_add(more))?;

    let mut scope = call.ptx.new_inner_scope();
    let mut args = call.args.drain(..).enumerate().map(|(index, value)| {
        scope.add_variable_as_val(format!("@{index}"), value.into_owned());
        unnumbered(Expr::Ident(format!("@{index}")))
    });
    let method =
        unnumbered(Expr::Call(CallExpr { func_name: name, target: args.next().map(Box::new), args: args.collect() }));
    Ok(CowVal::Owned(cel::Value::resolve_val(&method, &scope)?.into_owned()))
}

fn matches<'c, 'v>(budget: &Budget, call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let [Some(subject), Some(pattern), None] = [0, 1, 2].map(|index| text(call.args.get(index))) else {
        return Err(ExecutionError::function_error("matches", "it takes a string and a pattern"));
    };
    for bytes in PATTERN_BYTES {
        budget.pay((bytes / 4).saturating_add(pattern.len().saturating_mul(ITEM * ITEM)))?;
        match regex::RegexBuilder::new(pattern).size_limit(bytes).nest_limit(super::NESTING.into()).build() {
            Ok(compiled) => {
                budget.pay(subject.len().saturating_mul(bytes >> 12))?;
                return Ok(CowVal::owned(CelBool::from(compiled.is_match(subject))));
            }
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(error) => {
                let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                return Err(ExecutionError::function_error("matches", format!("the pattern is not valid: {cause}")));
            }
        }
    }
    Err(ExecutionError::function_error("matches", "the pattern is too large; repeat less, or write [a-z] for \\w"))
}
