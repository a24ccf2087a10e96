//! Keeping to budgets of tokens, both for jobs and for model calls that are made outside any job.

use jobs_store::{Budget, JobId, Overspend, Refusal};
use monitor_core::Stop;

use crate::{Caller, Error, Result, Supervisor, log_failure};

/// For each process. It bounds how far calls that are under way together can overshoot a budget.
pub(crate) const MAX_CALLS_AT_ONCE: usize = 64;

impl Supervisor {
    /// Does `work` unless the caller's budget for the day is spent, and charges the tokens that it
    /// gives. It has a task of its own, so that hanging up does not make it free.
    pub async fn spend<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl Future<Output = (T, u64)> + Send + 'static,
    ) -> Result<T> {
        let turn = self.spending_turns.clone().try_acquire_owned().map_err(|_| {
            Error::LimitReached("Too many questions are being answered. Ask again shortly.".into())
        })?;
        if let Some(limit) = self.limits.daily_tokens
            && self.store.tokens_today(&caller.owner).await? >= limit.get()
        {
            return Err(Refusal::DailyTokensSpent(limit).into());
        }

        let (store, owner) = (self.store.clone(), caller.owner.clone());
        let charged = async move {
            let (output, tokens) = work.await;
            log_failure("count tokens", store.add_tokens_today(&owner, tokens).await);
            drop(turn);
            output
        };
        let output = self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(charged)).await;
        let cut_short =
            || Error::Unavailable("Forge stopped before it had the answer. Ask again.".into());
        output.ok().flatten().ok_or_else(cut_short)
    }

    /// Orders a stop wherever a budget over one of these jobs is spent, and says whether one was.
    pub(crate) async fn enforce_budgets(&self, jobs: &[JobId]) -> jobs_store::Result<bool> {
        let overspends = self.store.overspends(jobs, &self.limits).await?;
        for Overspend { top, blamed, budget, limit, tokens } in &overspends {
            let name = match budget {
                Budget::Job => "max_tokens",
                Budget::Tree => "FORGE_MAX_TREE_TOKENS",
                Budget::Day => "FORGE_MAX_DAILY_TOKENS",
            };
            let stop = Stop::BudgetSpent { budget: format!("{name}: {limit}"), tokens: *tokens };
            self.hint_mail(self.store.order_stop(top, blamed, &stop).await?);
        }
        Ok(!overspends.is_empty())
    }
}
